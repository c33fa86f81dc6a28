//! Aligns cells in columns.

/// A column's title and alignment.
#[derive(Clone, Copy)]
pub enum Column {
    Left(&'static str),
    Right(&'static str),
}

/// The line of titles and then one for each row, indented.
pub fn align<const N: usize>(columns: [Column; N], rows: &[[String; N]]) -> Vec<String> {
    let titles = columns.map(|(Column::Left(title) | Column::Right(title))| title.to_owned());
    let all = || [&titles].into_iter().chain(rows);
    let widths: [usize; N] =
        std::array::from_fn(|index| all().map(|row| row[index].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(columns).zip(widths).map(|((cell, column), width)| match column {
            Column::Left(_) => format!("  {cell:<width$}"),
            Column::Right(_) => format!("  {cell:>width$}"),
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    all().map(line).collect()
}
