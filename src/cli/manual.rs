//! Man pages and shell completions, made from the definition of the command line.

use std::path::Path;
use std::process::ExitCode;

use super::Outcome;

pub fn completions(command: &mut clap::Command, shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, command, command.get_name().to_owned(), &mut script);
    script
}

pub fn write_pages(command: clap::Command, directory: &Path) -> Outcome {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory))
        .map_err(|error| format!("cannot write the man pages to {}: {error}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}
