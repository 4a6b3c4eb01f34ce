#!/bin/sh
# What runs on a host: sh -c THIS tocsin FOLDER VERB NAME. For list, NAME is the start of this cluster's names.
#
# A server is a folder. It is whole once it has the file "ready", and runs while its file "alive" is locked.
# Its processes are one group, whose leader holds that lock, so a reused pid is never taken for a server.
set -eu
umask 077
mkdir -p -- "$1"
cd -- "$1"
verb=$2 name=$3

take_turn() {
	exec 8>>lock
	flock 8
}

running() { [ -e "$1/alive" ] && ! flock -n "$1/alive" true; }

# The turn lasts until the leader has noted its pid. When the server's first process ends, so do the others.
start() (
	cd "$1"
	exec 9>>alive
	flock 9
	setsid sh -c 'echo $$ >pid; exec 8>&-; ./start 9>&-; kill -9 0' </dev/null >>log 2>&1 &
)

stop() {
	if running "$1"; then
		kill -9 "-$(cat "$1/pid")" || true
		flock "$1/alive" true
	fi
	# A broker that somebody started by hand is in no such group, but has the lock on its data open.
	for open in /proc/[0-9]*/fd/*; do
		# shellcheck disable=SC3013 # The shells of Linux all have it.
		while [ "$open" -ef "$1/data/lock" ]; do
			process=${open%/fd/*}
			kill -9 "${process#/proc/}" || true
			sleep 1
		done
	done
}

case $verb in
boot)
	for tool in tar flock setsid; do
		command -v $tool >/dev/null || { echo "$tool is not installed" >&2; exit 1; }
	done
	if [ -e "$name/ready" ]; then
		cat >/dev/null
	else
		mkdir -p "$name"
		tar -xmof - -C "$name"
		sync "$name"/*
		touch "$name/ready"
		sync "$name" .
	fi
	take_turn
	[ -e "$name/quarantined" ] || running "$name" || start "$name"
	;;
list)
	take_turn
	for server in "$name"*; do
		[ -d "$server" ] || continue
		state=stopped holds=no
		if [ -e "$server/quarantined" ]; then
			state=quarantined
		elif running "$server"; then
			state=running
		elif [ -e "$server/ready" ]; then
			# This is what brings a cluster back after a power cut.
			start "$server"
		fi
		if [ -e "$server/addressed" ]; then holds=yes; fi
		printf 'server %s %s %s %s\n' "$server" $state $holds "$(cat "$server/server.json" 2>/dev/null)"
	done
	echo 'end of servers'
	;;
addressed)
	take_turn
	rm -f ./*/addressed
	touch "$name/addressed"
	;;
quarantine)
	take_turn
	if [ -d "$name" ]; then
		touch "$name/quarantined"
		sync "$name"
	fi
	stop "$name"
	;;
log)
	echo 'start of log'
	[ ! -e "$name/log" ] || tail -c 16384 "$name/log"
	;;
delete)
	take_turn
	rm -f "$name/ready"
	stop "$name"
	rm -rf "./${name:?}"
	;;
esac
