//! What a fork does with each of a worker's descriptors, so that it has its own as under plain preforking.
//!
//! Whatever is not listed stays shared: what a boot or a mold's hook has opened, and what keeps no state.

use super::holdings::{Access, Descriptor, File, Holdings, Target};
use crate::protocol::{Separation, Treatment};

/// `is_left` tells the descriptors that all processes share, or that cannot be made anew.
pub fn of(holdings: &Holdings, is_left: impl Fn(&Descriptor) -> bool) -> Vec<Separation> {
    let mut separations = Vec::new();
    for descriptor in holdings.descriptors.iter().filter(|&descriptor| !is_left(descriptor)) {
        let treatment = match &descriptor.target {
            // Such a file is about one process, and cannot be opened once that has ended.
            Target::File(file) if file.path.starts_with("/proc/") || file.is_closed_to_forks => continue,
            Target::File(file) if is_scratch(file, descriptor.inode, holdings, &is_left) => Treatment::Copy,
            // A lock on a directory belongs to the opening, as a position does.
            Target::File(_) | Target::Directory => Treatment::Reopen,
            Target::Datagram { is_named: false } => Treatment::Renew,
            _ => continue,
        };
        separations.push(Separation { treatment, fd: descriptor.number, inode: descriptor.inode });
    }
    separations
}

/// For the forks of a new mold, which has its own of what was `listed`, unless its hook has put another in its place.
pub fn in_mold(
    listed: &[Separation],
    holdings: Option<&Holdings>,
    is_shared: impl Fn(i32) -> bool,
) -> Vec<Separation> {
    let mut separations = Vec::new();
    for &separation in listed.iter().filter(|separation| !is_shared(separation.fd)) {
        let own =
            holdings.and_then(|holdings| holdings.descriptors.iter().find(|it| it.number == separation.fd));
        let inode = match (separation.treatment, own.map(|own| (&own.target, own.inode))) {
            (Treatment::Copy, Some((Target::File(File { unlinked: true, .. }), inode)))
            | (Treatment::Renew, Some((Target::Datagram { .. }, inode))) => inode,
            // If its number has gone to something else, the inode no longer matches.
            _ => separation.inode,
        };
        separations.push(Separation { inode, ..separation });
    }
    separations
}

/// Nobody can tell a copy from the original unless the file is both written and read.
fn is_scratch(file: &File, inode: u64, holdings: &Holdings, is_left: impl Fn(&Descriptor) -> bool) -> bool {
    let (mut is_read, mut is_written) = (false, false);
    for descriptor in holdings.descriptors.iter().filter(|other| other.inode == inode) {
        let Target::File(other) = &descriptor.target else { continue };
        if is_left(descriptor) {
            return false;
        }
        is_read |= other.access != Access::Append;
        is_written |= other.access != Access::Read;
    }
    file.unlinked && is_read && is_written
}
