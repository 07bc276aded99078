//! The user who made memtrace root, by sudo or the like.

use std::{env, ffi::CString, sync::OnceLock};

use anyhow::{Context, Result, anyhow};
use nix::{
    errno::Errno,
    unistd::{
        Gid, Uid, User, getegid, geteuid, getgid, getgrouplist, getgroups, getuid, setgroups,
        setresgid, setresuid,
    },
};

const ELEVATION_VARIABLES: [&str; 7] =
    ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_HOME", "SUDO_COMMAND", "DOAS_USER", "PKEXEC_UID"];

#[derive(Debug)]
pub struct Invoker {
    identity: Identity,
    account: Option<User>,
}

#[derive(Debug)]
struct Identity {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Invoker {
    /// `None` if memtrace runs as whoever started it.
    pub fn get() -> Result<Option<&'static Self>> {
        static INVOKER: OnceLock<Result<Option<Invoker>>> = OnceLock::new();
        let found = INVOKER.get_or_init(Self::find).as_ref();
        found.map(Option::as_ref).map_err(|error| anyhow!("{error:#}"))
    }

    fn find() -> Result<Option<Self>> {
        if !geteuid().is_root() {
            return Ok(None);
        }
        let (uid, gid) = if !getuid().is_root() {
            (getuid(), Some(getgid()))
        } else if let Some(uid) = id_in("SUDO_UID")? {
            (Uid::from_raw(uid), id_in("SUDO_GID")?.map(Gid::from_raw))
        } else if let Some(uid) = id_in("PKEXEC_UID")? {
            (Uid::from_raw(uid), None)
        } else if let Ok(name) = env::var("DOAS_USER") {
            let user = User::from_name(&name)?;
            (user.with_context(|| format!("DOAS_USER names no user: {name}"))?.uid, None)
        } else {
            return Ok(None);
        };
        if uid.is_root() {
            return Ok(None);
        }
        let account = User::from_uid(uid).ok().flatten();
        let gid = gid.or(account.as_ref().map(|account| account.gid));
        let gid = gid.with_context(|| format!("user {uid} has no known group; set SUDO_GID"))?;
        let groups = match &account {
            Some(account) => getgrouplist(&CString::new(account.name.as_str())?, gid)?,
            None => vec![gid],
        };
        Ok(Some(Self { identity: Identity { uid, gid, groups }, account }))
    }

    pub fn uid(&self) -> Uid {
        self.identity.uid
    }

    /// For a forked child, which has one thread.
    pub fn become_for_good(&self) -> Result<()> {
        let Identity { uid, gid, ref groups } = self.identity;
        setgroups(groups)
            .and_then(|()| setresgid(gid, gid, gid))
            .and_then(|()| setresuid(uid, uid, uid))
            .with_context(|| format!("cannot become user {uid}"))?;
        // SAFETY: no other thread can be reading the environment.
        unsafe {
            for variable in ELEVATION_VARIABLES {
                env::remove_var(variable);
            }
            if let Some(account) = &self.account {
                env::set_var("HOME", &account.dir);
                env::set_var("SHELL", &account.shell);
                env::set_var("USER", &account.name);
                env::set_var("LOGNAME", &account.name);
            }
        }
        Ok(())
    }
}

fn id_in(variable: &str) -> Result<Option<u32>> {
    let Some(text) = env::var_os(variable) else { return Ok(None) };
    // To the kernel, -1 means "leave the id as it is".
    let id = text.to_str().and_then(|text| text.parse().ok()).filter(|&id| id != u32::MAX);
    id.map(Some).with_context(|| format!("{variable} is not an id: {text:?}; unset it"))
}

/// Does `work` with the invoking user's rights alone. What it creates is theirs, and no symbolic
/// link can lead it where they could not go. Other threads keep their privilege.
pub fn as_invoker<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(invoker) = Invoker::get()?.filter(|_| geteuid().is_root()) else { return work() };
    let _root = Restore(Identity { uid: geteuid(), gid: getegid(), groups: getgroups()? });
    let user = &invoker.identity;
    (user.take_groups().and_then(|()| user.take_uid()))
        .with_context(|| format!("cannot act as user {}", user.uid))?;
    work()
}

/// These are raw system calls, because the C library's would change every thread.
impl Identity {
    fn take_uid(&self) -> Result<(), Errno> {
        // SAFETY: takes only numbers.
        Errno::result(unsafe { libc::syscall(libc::SYS_setresuid, -1, self.uid.as_raw(), -1) })?;
        Ok(())
    }

    fn take_groups(&self) -> Result<(), Errno> {
        let groups: Vec<_> = self.groups.iter().map(|group| group.as_raw()).collect();
        // SAFETY: the pointer and the length describe `groups`.
        unsafe {
            Errno::result(libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()))?;
            Errno::result(libc::syscall(libc::SYS_setresgid, -1, self.gid.as_raw(), -1))?;
        }
        Ok(())
    }
}

struct Restore(Identity);

impl Drop for Restore {
    fn drop(&mut self) {
        if let Err(errno) = self.0.take_uid().and_then(|()| self.0.take_groups()) {
            log::error!("cannot regain privilege: {errno}");
        }
    }
}
