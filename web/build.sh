#!/usr/bin/env bash
# Builds the package into dist/.
set -euo pipefail
cd "$(dirname "$0")/.."

# The bindings' generator must have the version of the crate.
version=$(cargo pkgid wasm-bindgen | sed 's/.*@//')
bindgen=target/tools/bin/wasm-bindgen
if [ "$($bindgen --version 2>/dev/null)" != "wasm-bindgen $version" ]; then
  cargo install --quiet --debug --root target/tools --bin wasm-bindgen "wasm-bindgen-cli@$version"
fi

source .ci/toolchain.sh
use_target wasm32-unknown-unknown
cargo build --locked --profile web --target wasm32-unknown-unknown -p placewise-web
$bindgen --target web --experimental-reset-state-function --remove-name-section --remove-producers-section \
  --out-dir target/web --out-name placewise "${CARGO_TARGET_DIR:-target}/wasm32-unknown-unknown/web/placewise_web.wasm"

cd web
[ -d node_modules ] || npm ci --silent
rm -rf dist
npx tsc
cp ../target/web/{placewise.js,placewise.d.ts,placewise_bg.wasm} dist
npx tsc -p demo
