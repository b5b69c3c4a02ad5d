AC_PREREQ([2.69])
m4_define([ucm_major], [1])
m4_define([ucm_minor], [0])
AC_INIT([fi_ucm], [ucm_major.ucm_minor.0], [], [fi_ucm])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_ucm.h])
AC_CONFIG_AUX_DIR([config])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_DEFINE([UCM_VERSION_MAJOR], [ucm_major], [The provider's major version])
AC_DEFINE([UCM_VERSION_MINOR], [ucm_minor], [The provider's minor version])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17])
PKG_CHECK_MODULES([VERBS], [libibverbs])
AC_CHECK_LIB([ibverbs], [_ibv_query_gid_table], [:],
	[AC_MSG_ERROR([libibverbs from rdma-core 32 or later is required])])
AC_CHECK_HEADER([uthash.h], [],
	[AC_MSG_ERROR([uthash.h is required (uthash-dev or uthash-devel)])])
AC_CHECK_HEADERS([sys/sdt.h])

PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes], [have_criterion=no
	AC_MSG_WARN([without Criterion, make check leaves out the unit tests])])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])
AC_CHECK_HEADER([dat2/udat.h], [have_udapl=yes], [have_udapl=no])
AM_CONDITIONAL([HAVE_UDAPL], [test "$have_udapl" = yes])

PKG_CHECK_MODULES([MPI], [ompi-c], [have_mpi=yes], [have_mpi=no])
AM_CONDITIONAL([HAVE_MPI], [test "$have_mpi" = yes])

AC_ARG_WITH([mpich],
	[AS_HELP_STRING([--with-mpich=DIR], [also test with the MPICH and libfabric 2.x in DIR])],
	[], [with_mpich=no])
AS_IF([test "$with_mpich" != no && test ! -f "$with_mpich/include/mpi.h"],
	[AC_MSG_ERROR([--with-mpich: there is no $with_mpich/include/mpi.h])])
AC_SUBST([MPICH_PREFIX], [$with_mpich])
AM_CONDITIONAL([HAVE_MPICH], [test "$with_mpich" != no])

AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
UCM_CFLAGS="-std=c11 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes"
# Function tables fix the parameters of most functions in a provider.
UCM_CFLAGS="$UCM_CFLAGS -Wno-unused-parameter"
AS_IF([test "$enable_werror" = yes], [UCM_CFLAGS="$UCM_CFLAGS -Werror"])
AC_ARG_ENABLE([debug],
	[AS_HELP_STRING([--enable-debug], [check lock order and invariants, and abort on a breach])])
AS_IF([test "$enable_debug" = yes], [UCM_CFLAGS="$UCM_CFLAGS -DUCM_DEBUG"])
AC_SUBST([UCM_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
