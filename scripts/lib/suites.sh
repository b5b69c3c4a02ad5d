# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2154 # top comes from common.sh
# Reads fabtests-ucm/suites.

# Prints each suite's path, stages and number of processors.
suite_table() {
	local path stages cpus
	while read -r path stages cpus; do
		[[ -n $path && $path != \#* ]] || continue
		[[ $path =~ ^(build|src)/ && ,$stages =~ ^(,(plain|asan|tsan|kernel))+$ &&
			$cpus =~ ^[1-9]?$ ]] || die "bad line in fabtests-ucm/suites: $path $stages $cpus"
		echo "$path $stages ${cpus:-2}"
	done <"$top/fabtests-ucm/suites"
}

# suites_in STAGE
suites_in() {
	suite_table | awk -v stage="$1" '$2 ~ stage { print $1 }'
}
