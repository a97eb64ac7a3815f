# shellcheck shell=bash
# Environments from conda-forge, each fetched once and shared by all checkouts.

# Root's tests run as another user, who must be able to read the environments.
if ((EUID == 0)); then
	conda_cache=/var/cache/lockfence
else
	conda_cache=${XDG_CACHE_HOME:-$HOME/.cache}/lockfence
fi

# fetch_environment NAME ADAPT PACKAGE...: makes $conda_cache/NAME, unless it is there already.
# ADAPT is a command that changes a new environment before anyone may use it.
fetch_environment() (
	local name=$1 adapt=$2 prefix=$conda_cache/$1

	shift 2
	[[ ! -e $prefix/ready ]] || return 0
	umask 022
	mkdir -p "$conda_cache"
	exec 9>"$prefix.lock"
	flock 9
	[[ ! -e $prefix/ready ]] || return 0
	if ! command -v micromamba >/dev/null; then
		echo "Install micromamba, which fetches these from conda-forge: $*" >&2
		return 1
	fi
	echo "Fetching $name from conda-forge." >&2
	rm -rf "$prefix"
	micromamba create -q -y -p "$prefix" -c conda-forge "$@" >&2
	"$adapt"
	touch "$prefix/ready"
)
