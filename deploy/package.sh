#!/bin/sh
# package.sh BINARY FOLDER [REVISION]: packs a memtrace binary as a .deb and a tarball.
set -eu
umask 022

binary=$(realpath "$1")
mkdir -p "$2"
out=$(realpath "$2")
version=$("$binary" --version | cut -d' ' -f2)
revision=${3:-1}
deploy=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# What both packages hold, laid out under a prefix.
name=memtrace-$version-x86_64-linux
share=$name/share
install -Ds "$binary" "$name/bin/memtrace"
install -Dm644 -t "$name/lib/systemd/system" "$deploy"/systemd/*.service
install -Dm644 -t "$share/doc/memtrace" "$deploy"/../README.md "$deploy"/../LICENSE-*
install -Dm644 -t "$share/doc/memtrace/memtrace-ebpf" "$deploy/../memtrace-ebpf/LICENSE-GPL2"
cp -R "$deploy/../docs" "$share/doc/memtrace"
install -Dm644 -t "$share/memtrace/grafana" "$deploy"/grafana/dashboards/*.json
install -Dm644 -t "$share/memtrace/prometheus" "$deploy/prometheus/alerts.yml"
"$binary" man "$share/man/man1"
gzip -9n "$share"/man/man1/*
completions() {
    "$binary" completions "$1" | install -Dm644 /dev/stdin "$share/$2"
}
completions bash bash-completion/completions/memtrace
completions zsh zsh/vendor-completions/_memtrace
completions fish fish/vendor_completions.d/memtrace.fish

mkdir -p deb/usr deb/DEBIAN debian
cp -R "$name/bin" "$share" deb/usr
cp -R "$name/lib" deb
cp "$deploy/../LICENSE-MIT" deb/usr/share/doc/memtrace/copyright
install -Dm644 -t deb/etc/memtrace "$deploy/memtrace.toml"
install -t deb/DEBIAN "$deploy"/debian/p*
echo /etc/memtrace/memtrace.toml >deb/DEBIAN/conffiles
# dpkg-shlibdeps refuses to run outside a source package.
touch debian/control
depends=$(dpkg-shlibdeps -O deb/usr/bin/memtrace | cut -d= -f2-)
sed -e "s/@VERSION@/$version-$revision/" -e "s/@DEPENDS@/$depends/" \
    -e "s/@KIB@/$(du -sk deb | cut -f1)/" "$deploy/debian/control" >deb/DEBIAN/control
deb=$out/memtrace_$version-${revision}_amd64.deb
dpkg-deb --root-owner-group -Zgzip -z6 --build deb "$deb" >&2

# The tarball is meant for /usr/local, and unpacking it must never replace a config.
sed -i 's|/usr/bin/memtrace|/usr/local/bin/memtrace|' "$name"/lib/systemd/system/*.service
install -m644 -t "$share/memtrace" "$deploy/memtrace.toml"
mv "$share/zsh/vendor-completions" "$share/zsh/site-functions"
tar --owner=0 --group=0 --sort=name -czf "$out/$name.tar.gz" "$name"

printf '%s\n' "$deb" "$out/$name.tar.gz"
