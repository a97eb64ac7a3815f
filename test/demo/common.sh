# shellcheck shell=bash
# What the director and the workers share: SQL, and the timeline on descriptor 3.

sql() {
	psql -XAtq -v ON_ERROR_STOP=1 "$@" -f -
}

now_ms() {
	echo $((${EPOCHREALTIME//[!0-9]/} / 1000))
}

# say WHO WHAT
say() {
	local elapsed=$(($(now_ms) - ACT_STARTED))

	printf '  %2d.%d s  %-7s %s\n' $((elapsed / 1000)) $((elapsed % 1000 / 100)) "$1" "$2" >&3
}

# wait_until WHAT COMMAND...
wait_until() {
	local what=$1 deadline=$((SECONDS + 90))

	shift
	until "$@"; do
		((SECONDS < deadline)) || fail "timed out waiting until $what"
		sleep 0.05
	done
}

fail() {
	echo "The demo failed: $1" >&2
	exit 1
}
