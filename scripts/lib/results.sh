# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2154 # top comes from common.sh
# A results file has one line for each test: pass, fail or skip, then the test's name.

# tap_results PREFIX STATUS FILE: converts the TAP output of a program that exited with STATUS.
# CI provides all that any test needs, so a skip there is a failure.
tap_results() {
	local verdict name
	awk -v status="$2" -f "$top/scripts/lib/tap.awk" <"$3" | while read -r verdict name; do
		[[ $verdict != skip || ${CI-} != true ]] || verdict=fail
		printf '%s %s: %s\n' "$verdict" "$1" "$name"
	done
}

# count_results FILE
count_results() {
	awk '{ n[$1]++ }
	END { printf "%d passed, %d failed, %d skipped\n", n["pass"], n["fail"], n["skip"] }' <"$1"
}

# summarise FILE: succeeds if something ran and nothing failed.
summarise() {
	sed -n -e 's/^skip /SKIPPED /p' -e 's/^fail /FAILED /p' -- "$1"
	count_results "$1"
	[ -s "$1" ] && ! grep -q '^fail ' -- "$1"
}
