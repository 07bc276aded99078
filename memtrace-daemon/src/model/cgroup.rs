//! What a cgroup's path says about the processes in it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// The innermost systemd service or scope.
    pub unit: Option<String>,
    pub container_id: Option<String>,
    pub pod_uid: Option<String>,
}

impl Placement {
    /// Knows the layouts of Docker, containerd, CRI-O and Podman, under both cgroup drivers.
    pub fn of(cgroup: Option<&str>) -> Self {
        let innermost = |find: fn(&str) -> Option<String>| cgroup?.rsplit('/').find_map(find);
        Self {
            unit: innermost(unit),
            container_id: innermost(container_id),
            pod_uid: innermost(pod_uid),
        }
    }
}

fn unit(part: &str) -> Option<String> {
    (part.ends_with(".service") || part.ends_with(".scope")).then(|| part.to_owned())
}

/// `ID`, `docker-ID.scope`, `cri-containerd-ID.scope`, or `SLICE:cri-containerd:ID`.
fn container_id(part: &str) -> Option<String> {
    let name = part.strip_suffix(".scope").unwrap_or(part);
    let id = name.rsplit(['-', ':']).next()?;
    // conmon watches a container from outside it.
    let is_id = id.len() == 64 && is_hex(id) && !name.contains("conmon");
    is_id.then(|| id.to_owned())
}

/// `podUID`, or `kubepods-burstable-podUID.slice` with `_` in place of `-`.
fn pod_uid(part: &str) -> Option<String> {
    let name = part.split('.').next()?;
    let (_, uid) = name.rsplit_once("pod")?;
    let uid = uid.replace('_', "-");
    // A static pod's UID is a bare hash.
    let digits = uid.replace('-', "");
    (digits.len() == 32 && is_hex(&digits)).then_some(uid)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    const UID: &str = "6f1d2c3b-4a59-4e68-8777-0a1b2c3d4e5f";

    #[test]
    fn the_innermost_service_is_the_unit() {
        let unit = |path| Placement::of(Some(path)).unit;
        assert_eq!(unit("/system.slice/redis.service/workers").unwrap(), "redis.service");
        assert_eq!(unit("/user.slice/user@1.service/app.slice/a.scope").unwrap(), "a.scope");
        assert_eq!(unit("/system.slice"), None);
        assert_eq!(Placement::of(None), Placement::default());
    }

    #[test]
    fn containers_and_pods_are_found_under_both_drivers() {
        let escaped = UID.replace('-', "_");
        let slice = format!("kubepods-burstable-pod{escaped}.slice");
        for (path, pod) in [
            (format!("/docker/{ID}"), None),
            (format!("/system.slice/docker-{ID}.scope"), None),
            (format!("/machine.slice/libpod-{ID}.scope/container"), None),
            (format!("/kubepods/burstable/pod{UID}/{ID}"), Some(UID)),
            (format!("/kubepods.slice/{slice}/cri-containerd-{ID}.scope"), Some(UID)),
            (format!("/system.slice/containerd.service/{slice}:cri-containerd:{ID}"), Some(UID)),
        ] {
            let placement = Placement::of(Some(&path));
            assert_eq!(placement.container_id.as_deref(), Some(ID), "{path}");
            assert_eq!(placement.pod_uid.as_deref(), pod, "{path}");
        }
        let monitor = format!("/kubepods.slice/crio-conmon-{ID}.scope");
        assert_eq!(Placement::of(Some(&monitor)).container_id, None);
    }
}
