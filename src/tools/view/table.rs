//! Aligns cells in columns.

const GAP: &str = "  ";

/// A column's title and alignment.
#[derive(Clone, Copy)]
pub enum Column<'a> {
    Left(&'a str),
    Right(&'a str),
}

/// The line of titles and then one for each row.
pub fn align<const N: usize>(indent: &str, columns: [Column; N], rows: &[[String; N]]) -> Vec<String> {
    let titles = columns.map(|(Column::Left(title) | Column::Right(title))| title.to_owned());
    let all = || [&titles].into_iter().chain(rows);
    let widths: [usize; N] =
        std::array::from_fn(|index| all().map(|row| row[index].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(columns).zip(widths).map(|((cell, column), width)| match column {
            Column::Left(_) => format!("{cell:<width$}{GAP}"),
            Column::Right(_) => format!("{cell:>width$}{GAP}"),
        });
        format!("{indent}{}", String::from_iter(cells)).trim_end().to_owned()
    };
    all().map(line).collect()
}
