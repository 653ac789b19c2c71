#!/usr/bin/env bash
# Runs the tool server behind the gate until Ctrl-C, or until either of them stops.
# Arguments go to `toolserver serve`, as in: scripts/run.sh --library books.db
#
#   MCPGATE_PORT      the gate's port on 127.0.0.1 (8080)
#   MCPGATE_SITE      a public site address, in place of that port
#   MCPGATE_UPSTREAM  the tool server's address (127.0.0.1:8081)
#   CADDY_ADMIN       Caddy's admin endpoint (localhost:2019)
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
# Keys, counters and certificates stay apart from those of any other Caddy that this user runs.
export XDG_DATA_HOME=${XDG_DATA_HOME:-$root/.run} XDG_CONFIG_HOME=${XDG_CONFIG_HOME:-$root/.run}
export MCPGATE_UPSTREAM=${MCPGATE_UPSTREAM:-127.0.0.1:8081}
admin=${CADDY_ADMIN:-localhost:2019}

# The address that clients use, and the port behind it.
site=${MCPGATE_SITE:-http://127.0.0.1:${MCPGATE_PORT:-8080}}
site=${site%%[, ]*}
case $site in
*://*) ;;
:*) site=http://127.0.0.1$site ;;
*:80) site=http://$site ;;
*) site=https://$site ;;
esac
site=${site%/}
case $site in
*://*:*[0-9]) port=${site##*:} ;;
http://*) port=80 ;;
*) port=443 ;;
esac

fail() {
	echo "mcpgate: $*" >&2
	exit 1
}

listening() {
	local host=${1%:*}
	host=${host//[][]/}
	(exec 3<>"/dev/tcp/${host:-127.0.0.1}/${1##*:}") 2>/dev/null
}

# Caddy itself would not notice: it shares a port with another Caddy, and each then gets half of the requests.
require_free() {
	if listening "$1"; then
		fail "$1, for $2, is already in use. Stop what listens there, or choose another with $3."
	fi
}

require_running() {
	kill -0 "$toolserver" 2>/dev/null || fail "the tool server has stopped; stopping Caddy too."
	kill -0 "$caddy" 2>/dev/null || fail "Caddy has stopped; stopping the tool server too."
}

stop_both() {
	trap '' INT TERM HUP
	for pid in "$caddy" "$toolserver"; do
		kill "$pid" 2>/dev/null || true
		wait "$pid" 2>/dev/null || true
	done
}

require_free "127.0.0.1:$port" "the gate" "MCPGATE_PORT=8090"
require_free "$MCPGATE_UPSTREAM" "the tool server" "MCPGATE_UPSTREAM=127.0.0.1:8091"
require_free "$admin" "Caddy's admin endpoint" "CADDY_ADMIN=localhost:2029"

caddy='' toolserver=''
trap stop_both EXIT
trap 'exit 0' INT TERM HUP

# Caddy starts second, so that the gate never listens without a server behind it.
"$root/bin/toolserver" serve --listen "$MCPGATE_UPSTREAM" "$@" &
toolserver=$!
until listening "$MCPGATE_UPSTREAM"; do
	kill -0 "$toolserver" 2>/dev/null || fail "the tool server did not start."
	sleep 0.1
done

"$root/bin/caddy" run --config "$root/Caddyfile.example" --adapter caddyfile &
caddy=$!
until listening "127.0.0.1:$port"; do
	require_running
	sleep 0.1
done
sleep 0.3 # lets Caddy's last start-up lines come before ours
require_running

cat <<EOF

mcpgate is ready at $site/mcp. Ctrl-C stops it.

Search the sample library from another terminal. The 11th call in a minute is refused:

  curl -i $site/mcp -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' -d '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search_library","arguments":{"query":"العلم","scope":"lugha"}}}'

Make a key, and add -H "Authorization: Bearer \$KEY" to that request for the higher limit:

  KEY=\$($(printf %q "$root/bin/caddy") mcp-gate keys create --account me${CADDY_ADMIN:+ --address $CADDY_ADMIN})

Watch the traffic and manage keys in a browser, at the address that this prints:

  $(printf %q "$root/bin/caddy") mcp-gate console${CADDY_ADMIN:+ --address $CADDY_ADMIN}

EOF

while require_running; do
	sleep 0.5
done
