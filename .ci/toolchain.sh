# Source this from the repository's root, then call `use_target TRIPLE` to get a cargo that builds for that target.

CONDA_RUST=1.94.0
CONDA_TARGETS="x86_64-unknown-linux-gnu wasm32-unknown-unknown aarch64-unknown-linux-gnu x86_64-pc-windows-msvc aarch64-apple-darwin"

# It takes rustup's standard library where rustup has or can get one, and otherwise conda-forge's whole toolchain.
use_target() {
  if [ -d "$(rustc --print sysroot)/lib/rustlib/$1" ]; then
    return
  fi
  local prefix="$PWD/target/toolchain"
  if [ ! -d "$prefix/lib/rustlib/$1" ]; then
    if timeout 120 rustup target add "$1" 2>/dev/null; then
      return
    fi
    if ! command -v micromamba >/dev/null; then
      echo "Rust's target $1 is missing: run \`rustup target add $1\`, or install micromamba" >&2
      return 1
    fi
    local packages=("rust=$CONDA_RUST")
    for target in $CONDA_TARGETS; do packages+=("rust-std-$target=$CONDA_RUST"); done
    micromamba create --quiet --yes --no-deps --prefix "$prefix" --channel conda-forge "${packages[@]}" >/dev/null
  fi
  # Two compilers would rebuild each other's build scripts in one folder.
  export PATH="$prefix/bin:$PATH" CARGO_TARGET_DIR="$PWD/target/cross"
}
