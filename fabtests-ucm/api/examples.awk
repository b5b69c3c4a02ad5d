# SPDX-License-Identifier: BSD-2-Clause
# Prints the C examples of a manual page as one source file that includes `header`.
BEGIN { printf "#include \"%s\"\n", header }
/^\.\\" example / { announced = 1; next }
/^\.EX/ && announced { inside = 1; printf "#line %d \"%s\"\n", FNR + 1, FILENAME; next }
/^\.EE/ { announced = inside = 0 }
inside {
	gsub(/\\-/, "-")
	gsub(/\\&/, "")
	gsub(/\\e/, "\\")
	print
}
