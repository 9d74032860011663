//! The real files behind the hosts' own. They need no namespace, and end with the run.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;

use tempfile::TempDir;

use super::inodes::Inodes;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Node {
    File(String),
    Link(String),
    Folder,
    /// A folder for anyone's files.
    Scratch,
}

pub(super) type Nodes = BTreeMap<String, Node>;

pub(super) struct Folder {
    /// With no link in it, as the kernel gives paths back.
    path: PathBuf,
    mirrors: Cell<u32>,
    /// It removes the folder when its input closes, so even after `SIGKILL`.
    sweeper: Child,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        let folder = TempDir::with_prefix(".verbsim-")?;
        let path = folder.path().canonicalize()?;
        // A program may give up its privilege. Others can still neither list this nor guess below it.
        fs::set_permissions(&path, Permissions::from_mode(0o711))?;
        let inner = TempDir::with_prefix_in("", &path)?.keep();
        let script =
            r#"trap '' HUP INT TERM; read -r _; chmod -R u+rwx -- "$0"; exec rm -rf -- "$0""#;
        let mut sweeper = Command::new("/bin/sh");
        sweeper.args(["-c", script]).arg(&path).env("PATH", "/usr/bin:/bin").current_dir("/");
        sweeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        crate::os::traps::lift();
        let sweeper = sweeper.process_group(0).spawn()?;
        let _ = folder.keep();
        fs::set_permissions(&inner, Permissions::from_mode(0o755))?;
        Ok(Self { path: inner, mirrors: Cell::default(), sweeper })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A new tree, with these in it for good.
    pub fn mirror<'a>(
        &self,
        inodes: Rc<Inodes>,
        fixed: impl Iterator<Item = (&'a str, Node)>,
    ) -> io::Result<Mirror> {
        let root = self.path.join(self.mirrors.replace(self.mirrors.get() + 1).to_string());
        let mirror = Mirror { root, nodes: Nodes::new(), inodes };
        { fixed }
            .try_for_each(|(path, node)| mirror.make(&mirror.root.join(path), &node))
            .map(|()| mirror)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.sweeper.wait();
    }
}

/// A tree of files that stands in for parts of a machine's.
pub(super) struct Mirror {
    root: PathBuf,
    /// Those that change, as they are on disk.
    nodes: Nodes,
    inodes: Rc<Inodes>,
}

impl Mirror {
    pub fn root(&self) -> &Path {
        &self.root
    }

    fn make(&self, path: &Path, node: &Node) -> io::Result<()> {
        let make = || match node {
            Node::File(text) => File::create_new(path)?.write_all(text.as_bytes()),
            Node::Link(target) => symlink(target, path),
            Node::Folder => fs::create_dir(path),
            Node::Scratch => fs::create_dir(path)
                .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o1777))),
        };
        match (make(), path.parent(), node) {
            (Err(why), _, Node::File(text)) if why.kind() == ErrorKind::AlreadyExists => {
                return fs::write(path, text);
            }
            (Err(why), Some(parent), _) if why.kind() == ErrorKind::NotFound => {
                self.make(parent, &Node::Folder).and_then(|()| make())?;
            }
            (made, ..) => made?,
        }
        self.inodes.note_new_at(path);
        Ok(())
    }

    /// A file keeps its inode, so one that is open shows its new text.
    pub fn update(&mut self, nodes: Nodes) -> io::Result<()> {
        for (path, node) in self.nodes.iter().rev().filter(|(path, _)| !nodes.contains_key(*path)) {
            let path = self.root.join(path);
            if *node == Node::Folder { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
        }
        let mut changed = nodes.iter().filter(|(path, node)| self.nodes.get(*path) != Some(node));
        changed.try_for_each(|(path, node)| self.make(&self.root.join(path), node))?;
        self.nodes = nodes;
        Ok(())
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        // The sweeper takes whatever this leaves.
        let _ = fs::remove_dir_all(&self.root);
    }
}
