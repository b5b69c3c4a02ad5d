# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2154 # top, cache and kernel come from the caller
# Builds the VM's kernel and initramfs from the distribution's packages, without root.

modules=(virtio_pci virtio_console 9pnet_virtio 9p overlay dummy veth sch_netem rdma_rxe rdma_ucm)
# Loaded first where the kernel has them.
optional_modules=(crc32_generic vmgenid)

# The meta-packages of each kernel. The first that apt knows is taken.
declare -A kernels=(
	[default]='linux-image-amd64 linux-image-generic'
	[newer]=linux-image-6.12-amd64
)

# Prints the packages that hold $kernel and all its modules: one on Debian, several on Ubuntu,
# where Soft-RoCE is among the extra modules.
kernel_packages() {
	local meta
	for meta in ${kernels[$kernel]}; do
		apt-cache depends --recurse --important "$meta" 2>/dev/null |
			grep -E '^linux-(image|binary|modules(-extra)?)-[0-9]' |
			grep -v -e -unsigned | sort -u | grep . && return
	done
	return 1
}

# fetch_packages DIR: leaves vmlinuz and the unpacked tree, root, in DIR.
fetch_packages() (
	local names deb
	names=$(kernel_packages) || die "apt knows none of ${kernels[$kernel]}: run 'apt-get update'"
	names+=$'\n'busybox-static
	say "downloading ${names//$'\n'/ } for the VM (unpacked into $cache, not installed)"
	cd -- "$1" || exit
	xargs apt-get -q download <<<"$names" >apt.log 2>&1 ||
		die "the download failed; 'apt-get update' may help: $(cat apt.log)"
	for deb in *.deb; do
		dpkg-deb -x "$deb" root
	done
	[ -d root/lib/modules ] || { mkdir -p root/lib && mv root/usr/lib/modules root/lib/; }
	mv root/boot/vmlinuz-* vmlinuz
	depmod -b root "$(ls root/lib/modules)"
)

# copy_modules KERNEL-TREE DIR: uncompressed, and numbered in the order that they must load.
copy_modules() {
	local modprobe=(modprobe -C /dev/null -d "$1" -S "$(ls "$1/lib/modules")" -a --show-depends)
	local file name n=100 optional required
	optional=$("${modprobe[@]}" "${optional_modules[@]}" 2>/dev/null || true)
	required=$("${modprobe[@]}" "${modules[@]}") || die "this kernel lacks a module of the VM"
	printf '%s\n' "$optional" "$required" | sed -n 's/^insmod \(.*[^ ]\) *$/\1/p' |
		awk '!seen[$0]++' | while IFS= read -r file; do
		name=${file##*/}
		case $file in
		*.xz) xz -dc "$file" ;;
		*.zst) zstd -dc "$file" ;;
		*) cat "$file" ;;
		esac >"$2/$((n++))-${name%.ko*}.ko"
	done
}

# build_image DIR
build_image() {
	local work=$1.work
	rm -rf -- "$work"
	mkdir -p -- "$work"/{image,initrd/bin,initrd/modules}
	fetch_packages "$work"
	copy_modules "$work/root" "$work/initrd/modules"
	find "$work/root" -path '*/bin/busybox' -exec cp {} "$work/initrd/bin/" \;
	install -m 755 -- "$top/scripts/lib/vm-init" "$work/initrd/init"
	(cd -- "$work/initrd" && find . | bin/busybox cpio -o -H newc 2>/dev/null) >"$work/image/initrd"
	mv -- "$work/vmlinuz" "$work/image/"
	mv -- "$work/image" "$1"
	rm -rf -- "$work"
}
