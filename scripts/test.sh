#!/usr/bin/env bash
# Runs every test, then lists those that were skipped or failed, with the reason. Arguments go to `go test`.
# With --only PACKAGE as the first arguments, it tests that package alone. The full record is left in .run/tests.json.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:-}" != --json ]; then
	scripts/go-tool.sh gotest.tools/gotestsum@v1.13.0
	mkdir -p .run
	exec .tools/bin/gotestsum --format standard-quiet --jsonfile .run/tests.json --raw-command -- scripts/test.sh --json "$@"
fi
shift

only=
if [ "${1:-}" = --only ]; then
	only=$2
	shift 2
fi

# Many tests spend their time waiting on other processes, so more run at once than there are cores.
flags=(-json -timeout 40m -parallel 6 "$@")
status=0

if [ -n "$only" ]; then
	CGO_ENABLED=0 exec go test "$only" "${flags[@]}"
fi

# The race detector covers the plugin, whose own tests include reloads of a running Caddy.
plugin=(./internal/... ./caddymodule/...)
if command -v "$(go env CC)" >/dev/null; then
	CGO_ENABLED=1 go test -race "${flags[@]}" "${plugin[@]}" || status=1
else
	echo "Skipping the race detector: it needs a C compiler." >&2
	CGO_ENABLED=0 go test "${flags[@]}" "${plugin[@]}" || status=1
fi

module=$(go list -m)
go list ./... | grep -Ev "^$module/(internal|caddymodule)" | CGO_ENABLED=0 xargs go test "${flags[@]}" || status=1
exit $status
