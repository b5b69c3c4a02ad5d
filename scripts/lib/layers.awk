# SPDX-License-Identifier: BSD-2-Clause
# Checks the #include lines of files in prov/ucm/src against the table in lint.sh.

function folder_of(path) {
	return sub(/\/[^\/]*$/, "", path) ? path : "."
}

function refuse(why) {
	printf "%s:%d: %s\n", FILENAME, FNR, why
	failed = 1
}

BEGIN {
	for (row = split(table, rows, "\n"); row; row--) {
		count = split(rows[row], words, " ")
		known[words[1]] = allowed[words[1], "base"] = 1
		for (i = 1; i <= count; i++)
			allowed[words[1], words[i]] = 1
	}
	# These folders do no I/O, so the simulator can run them.
	pure["cm"] = pure["rdm"] = pure["base"] = 1
	pure_headers = "^((assert|endian|errno|inttypes|limits|std(align|bool|def|int|lib)|string)" \
		"|linux/types|sys/(param|queue|types|uio))\\.h$"
}

FNR == 1 {
	file = substr(FILENAME, length("prov/ucm/src/") + 1)
	from = folder_of(file)
	if (!(from in known))
		refuse("the folder " from " has no row in layer_table")
}

/^[ \t]*#[ \t]*include/ && match($0, /[<"][^>"]*/) {
	header = substr($0, RSTART + 1, RLENGTH - 1)
	to = folder_of(header)
	# A system header, unless -I has let angle brackets reach one of our folders.
	if (substr($0, RSTART, 1) == "<" && !(to in known)) {
		if ((from in pure) && header !~ pure_headers)
			refuse(from "/ does no I/O, so it may not include <" header ">")
	} else if (header != "config.h" && !((from, to) in allowed) && !((file, header) in allowed)) {
		refuse(from "/ may not include " header)
	}
}

END {
	exit failed
}
