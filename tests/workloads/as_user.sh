#!/bin/sh
# Runs a command as the user "tester", who may use sudo with the password "secret". The account
# exists only in this mount namespace, so start the script with `unshare --mount`. The current
# folder becomes the home, with its `bin` on the PATH.
set -eu

[ "$(readlink /proc/self/ns/mnt)" != "$(readlink "/proc/$PPID/ns/mnt")" ]
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/upper /run/work
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work overlay /etc
echo "tester:x:54321:54321::$PWD:/bin/sh" >>/etc/passwd
printf 'tester:x:54321:\nextra:x:54322:tester\n' >>/etc/group
echo "tester:$(perl -e 'print crypt("secret", q($6$salt))'):20000::::::" >>/etc/shadow
cat >/etc/sudoers <<END
Defaults env_reset, use_pty, !fqdn, !lecture, !syslog, secure_path=/usr/bin:/bin
Defaults passprompt="password?"
tester ALL=(ALL) ${SUDO_TAG:-NOPASSWD}: ALL
END
chmod 440 /etc/sudoers
chown 54321:54321 .
exec setpriv --reuid=54321 --regid=54321 --init-groups \
    env -i HOME="$PWD" USER=tester PATH="$PWD/bin:/usr/bin:/bin" "$@"
