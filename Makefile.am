ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -DHASH_NONFATAL_OOM=1 -I$(srcdir)/include -I$(srcdir)/prov/ucm/src \
	$(FABRIC_CFLAGS) $(VERBS_CFLAGS)
AM_CFLAGS = $(UCM_CFLAGS)
# For the provider's own code. These let the compiler inline it, and call libc without a detour.
provider_cflags = $(AM_CFLAGS) -fvisibility=hidden -fno-plt

# The fragments below append to these.
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
TESTS =
CLEANFILES =
EXTRA_DIST = LICENSE README.md docs
dist_man7_MANS = man/fi_ucm.7

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_ucm.h

include prov/ucm/src/base/Makefile.include
include prov/ucm/src/cm/Makefile.include
include prov/ucm/src/rdm/Makefile.include
include prov/ucm/src/Makefile.include
include prov/ucm/as-verbs/Makefile.include
include prov/ucm/test/Makefile.include
include prov/ucm/tools/Makefile.include
include fabtests-ucm/Makefile.include
include fabtests-ucm/bench/Makefile.include
include fabtests-ucm/faults/Makefile.include
include fabtests-ucm/memory/Makefile.include
include fabtests-ucm/mpi/Makefile.include
include fabtests-ucm/parity/Makefile.include
include fabtests-ucm/rdm/Makefile.include
include fabtests-ucm/tool/Makefile.include
include fabtests-ucm/upstream/Makefile.include
include contrib/Makefile.include
include scripts/Makefile.include
