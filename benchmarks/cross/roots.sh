#!/usr/bin/env bash
# Unpacks Debian sid's compilers into two folders, and runs programs from them.
#
#   roots.sh setup                     downloads from the mirror that this machine's apt uses
#   roots.sh arm-cpu PROGRAM...        an emulated Cortex-A76 with PoCL
#   roots.sh mali-g610 PROGRAM...      Mesa on a device that executes nothing; also adreno-740, apple
#   roots.sh amd64 PROGRAM...          any other program of the x86-64 folder
#
# Debian builds Mesa's Mali driver for Arm alone, so it runs under qemu. The x86-64 programs run in
# a private namespace, where they see only their own folder and the current one.
set -euo pipefail
top=${CONVSEL_CROSS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/convsel-cross}
arm=$top/arm64 x86=$top/amd64

unpack() {  # architecture, packages
  local state=$top/apt-$1 root=$top/$1 mirror
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  [ -n "$mirror" ] || { echo "this needs Debian, after apt-get update" >&2; exit 1; }
  mkdir -p "$root" "$state"/{lists,archives}/partial "$state/none"
  : > "$state/status"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" > "$state/sources"
  local options=(-qq -y -o APT::Architecture="$1" -o APT::Architectures="$1"
    -o APT::Install-Recommends=false -o APT::Sandbox::User="$(id -un)"
    -o Acquire::Check-Valid-Until=false -o Acquire::Languages=none
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
    -o Dir::Etc::sourcelist="$state/sources" -o Dir::Etc::sourceparts="$state/none")
  shift
  apt-get "${options[@]}" update
  apt-get "${options[@]}" install --download-only "$@"
  for package in "$state"/archives/*.deb; do dpkg -x "$package" "$root"; done
  for folder in bin lib lib64; do [ -e "$root/$folder" ] || ln -s "usr/$folder" "$root/$folder"; done
  ls "$state/archives" >> "$top/unpacked"
  rm -r "$state"
}

on_x86() {
  mkdir -p "$x86"/{dev,proc,sys,tmp,work}
  exec unshare --map-root-user --mount sh -ec '
    for folder in dev proc sys; do mount --rbind /$folder "$0/$folder"; done
    mount --bind . "$0/work"
    exec unshare --root="$0" --wd=/work "$@"' "$x86" "$@"
}

on_arm() {  # a variable for the emulated process, program
  unset OPENBLAS_CORETYPE
  exec "$x86/usr/bin/qemu-aarch64" -cpu cortex-a76 -L "$arm" -E "$1" "$arm/usr/bin/${@:2}"
}

mesa() { export RUSTICL_ENABLE=$1 MESA_SHADER_CACHE_DISABLE=true OCL_ICD_VENDORS=$2/etc/OpenCL/vendors/rusticl.icd; }

ulimit -c 0
case $1 in
  setup)
    [ ! -e "$top/packages" ] || exit 0
    mesa_packages=(python3 mesa-opencl-icd mesa-drm-shim)
    unpack arm64 "${mesa_packages[@]}" pocl-opencl-icd binutils
    unpack amd64 "${mesa_packages[@]}" qemu-user intel-ocloc libigc2 libigdfcl2 clang-21 rocm-device-libs-21
    ln -sf "$(basename "$x86"/usr/bin/ocloc-*)" "$x86/usr/bin/ocloc"
    mkdir -p "$top/bin"  # PoCL starts a linker
    printf '#!/bin/sh\nexec "%s" -L "%s" "%s" --sysroot="%s" "$@"\n' \
      "$x86/usr/bin/qemu-aarch64" "$arm" "$arm/usr/bin/aarch64-linux-gnu-ld" "$arm" > "$top/bin/ld"
    chmod +x "$top/bin/ld"
    # A device that executes nothing gives no fence, at which rusticl would abort.
    cat > "$top/bin/fence.c" <<'C'
int open(const char*, int, ...);
int drmSyncobjExportSyncFile(int device, unsigned handle, int* file) { return *file = open("/dev/null", 0), 0; }
int drmSyncobjImportSyncFile(int device, unsigned handle, int file) { return 0; }
C
    (cd "$top/bin" && on_x86 clang-21 -fPIC -shared -nostdlib -o /usr/lib/fence.so fence.c)
    (cd "$top/bin" && on_x86 clang-21 --target=aarch64-linux-gnu -fPIC -c fence.c)
    "$top/bin/ld" -shared -o "$top/bin/fence.so" "$top/bin/fence.o"
    mv "$top/unpacked" "$top/packages"
    ;;
  folder) echo "$top" ;;
  arm-cpu)
    export COMPILER_PATH=$top/bin OCL_ICD_VENDORS=$arm/etc/OpenCL/vendors/pocl.icd
    on_arm "LD_LIBRARY_PATH=$arm/usr/lib/aarch64-linux-gnu" "${@:2}"
    ;;
  mali-g610)
    mesa panfrost "$arm"
    export PAN_GPU_ID=a867 BIFROST_MESA_DEBUG=shaderdb,shaders
    on_arm "LD_PRELOAD=$top/bin/fence.so:$arm/usr/lib/aarch64-linux-gnu/libpanfrost_noop_drm_shim.so" "${@:2}"
    ;;
  adreno-740)
    mesa freedreno ""
    export FD_GPU_ID=740 IR3_SHADER_DEBUG=disasm
    on_x86 /lib64/ld-linux-x86-64.so.2 --preload libfreedreno_noop_drm_shim.so "/usr/bin/${@:2}"
    ;;
  apple)
    mesa asahi ""
    export AGX_MESA_DEBUG=shaders,shaderdb
    on_x86 /lib64/ld-linux-x86-64.so.2 --preload /usr/lib/fence.so:libasahi_noop_drm_shim.so "/usr/bin/${@:2}"
    ;;
  amd64) on_x86 "${@:2}" ;;
  *) echo "unknown command $1" >&2; exit 2 ;;
esac
