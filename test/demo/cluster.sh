# shellcheck shell=bash
# The demo's servers.  Each has a directory under $TMPDIR for its data and its socket, and the
# stage stops them all.

start_node() {
	pg_ctl start --silent -D "$TMPDIR/$1/data" --log="$TESTLOGDIR/$1.log" \
		--options="-c cluster_name=$1 -c listen_addresses= -c unix_socket_directories=$TMPDIR/$1"
}

on_node() {
	sql -h "$TMPDIR/$1" <<<"$2"
}

holds_on_node() {
	[[ $(on_node "$1" "SELECT $2") == t ]]
}

# wait_on_node NODE CONDITION
wait_on_node() {
	wait_until "$1 says $2" holds_on_node "$@"
}

create_primary() {
	initdb --no-sync --auth=trust -D "$TMPDIR/$1/data" >/dev/null
	cat >>"$TMPDIR/$1/data/postgresql.conf" <<-CONF
		wal_retrieve_retry_interval = 200ms
		lockfence.timeout = 60s
	CONF
	start_node "$1"
	on_node "$1" "$LOCKFENCE_CREATE"
}

# follow STANDBY PRIMARY
follow() {
	echo "primary_conninfo = 'host=$TMPDIR/$2'" >>"$TMPDIR/$1/data/postgresql.conf"
}

# create_standby STANDBY PRIMARY
create_standby() {
	pg_basebackup --no-sync --checkpoint=fast -h "$TMPDIR/$2" -D "$TMPDIR/$1/data"
	touch "$TMPDIR/$1/data/standby.signal"
	follow "$1" "$2"
	start_node "$1"
}

# The postmaster and every process it has started, at once, as if the machine had died.
kill_node() {
	local pids

	mapfile -t pids < <(on_node "$1" 'SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()')
	kill -KILL "$(head -n 1 "$TMPDIR/$1/data/postmaster.pid")"
	kill -KILL "${pids[@]}" 2>/dev/null || true
}

# Prints the standbys, the one that has received the most first.
by_progress() {
	local node

	for node in "$@"; do
		wait_on_node "$node" "NOT EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')"
		on_node "$node" "SELECT pg_last_wal_receive_lsn() - '0/0' || ' $node'"
	done | sort -rn | cut -d' ' -f2
}
