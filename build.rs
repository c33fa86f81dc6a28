//! Embeds the Ruby and Python molds: each one's bootstrap, and its other files as one bundle.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        println!("cargo::error=refork runs only on Linux: it needs subreapers, /proc and SOCK_SEQPACKET");
        return Ok(());
    }
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (language, extension) in [("ruby", "rb"), ("python", "py")] {
        let root = Path::new("molds").join(language);
        println!("cargo::rerun-if-changed={}", root.display());
        let (mut bootstrap, mut bundle) = (String::new(), String::new());
        for file in sources(&root, extension)? {
            let text = fs::read_to_string(&file)?;
            let name = file.strip_prefix(&root).map_err(io::Error::other)?;
            if name == Path::new("bootstrap").with_extension(extension) {
                bootstrap = text;
            } else {
                bundle += &format!("{}\0{text}\0", name.display());
            }
        }
        fs::write(output.join(format!("{language}.bootstrap")), bootstrap)?;
        fs::write(output.join(format!("{language}.bundle")), bundle)?;
    }
    Ok(())
}

/// Every file with this extension under `directory`, sorted.
fn sources(directory: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if directory.is_dir() {
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            files.extend(sources(&path, extension)?);
            if path.extension().is_some_and(|found| found == extension) {
                files.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}
