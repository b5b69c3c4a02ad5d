# SPDX-License-Identifier: BSD-2-Clause
# Reads the output of a suite that exited with -v status=N. Prints "pass NAME", "fail NAME" or
# "skip NAME" for each test, and one more failure if the suite as a whole misbehaved.

/^1\.\.[0-9]+/ {
	planned = substr($1, 4) + 0
	has_plan = 1
}

/^(not )?ok( |$)/ {
	name = $0
	sub(/^(not )?ok *[0-9]* *-? */, "", name)
	ran++
	if ($1 == "not") {
		failed++
		print "fail", name
	} else {
		print (tolower(name) ~ /# *skip/ ? "skip" : "pass"), name
	}
}

# A child process can be reported without its test noticing.
/(ERROR|WARNING): [A-Za-z]+Sanitizer|: runtime error: / {
	sanitizer = 1
}

END {
	if (status == 124)
		problem = "timed out"
	else if (status != 0 && !failed)
		problem = "exited with status " status
	else if (!ran)
		problem = "ran no tests"
	else if (!has_plan || ran != planned)
		problem = "ran " ran " tests of " (has_plan ? planned : "no") " planned"
	else if (sanitizer && !failed)
		problem = "a sanitizer reported an error"
	if (problem)
		print "fail", "(" problem ")"
}
