/* SPDX-License-Identifier: BSD-2-Clause */
/* The fi_ucm command on real verbs, and whether it names the cause of each staged failure. */
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/harness.h"

#define FI_UCM "\"$UCM_BUILD/fi_ucm\""
/* The trees may lie where only root can go, so the other user gets copies. */
#define COPIES "/tmp/fi_ucm-test"
#define AS_NOBODY                      \
	"env FI_PROVIDER_PATH=" COPIES \
	" setpriv --reuid=65534 --regid=65534 --clear-groups " COPIES "/fi_ucm"
#define STAGED                                                        \
	"LD_PRELOAD=\"$UCM_BUILD/fabtests-ucm/tool/.libs/stage.so\" " \
	"ASAN_OPTIONS=\"$ASAN_OPTIONS:verify_asan_link_order=0\" "
#define IMPATIENT "FI_UCM_RETRY=3 FI_UCM_REP_TIME=50"

struct command {
	pid_t pid;
	int output;
};

/* What the last command to be looked at wrote, on either stream. */
static char shown[1 << 16];

static struct command start(const char *line)
{
	const struct command command = { .output = memfd_create("output", MFD_CLOEXEC) };
	const pid_t pid = fork();

	CHECK(command.output >= 0 && pid >= 0);
	if (!pid) {
		dup2(command.output, STDOUT_FILENO);
		dup2(command.output, STDERR_FILENO);
		unsetenv("FI_LOG_LEVEL");
		execl("/bin/sh", "sh", "-c", line, NULL);
		_exit(127);
	}
	note("$ %s", line);
	return (struct command){ pid, command.output };
}

static const char *look(struct command command)
{
	const ssize_t len = pread(command.output, shown, sizeof(shown) - 1, 0);

	CHECK_GE(len, 0);
	shown[len] = '\0';
	return shown;
}

static int finish(struct command command)
{
	int status;

	CHECK_EQ(waitpid(command.pid, &status, 0), command.pid);
	note("%s", look(command));
	close(command.output);
	CHECK(WIFEXITED(status));
	return WEXITSTATUS(status);
}

__attribute__((format(printf, 1, 2))) static int run(const char *format, ...)
{
	char line[1024];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	return finish(start(line));
}

static void make_copies(void)
{
	shell("mkdir -p " COPIES " && cp " FI_UCM " \"$FI_PROVIDER_PATH/libucm-fi.so\" " COPIES
	      " && chmod -R a+rX " COPIES ""
	      " && stat -c %%a /dev/infiniband/uverbs0 >" COPIES "/mode");
}

static void remove_copies(void)
{
	shell("chmod \"$(cat " COPIES "/mode)\" /dev/infiniband/uverbs* && rm -r " COPIES);
}

TEST(doctor_passes_and_explains_its_choice, .needs = NEED_VM)
{
	CHECK_EQ(run("FI_UCM_TCLASS=0 " FI_UCM " doctor"), 0);
	CHECK_HAS(shown, "traffic class 0, from FI_UCM_TCLASS");
	CHECK_HAS(shown, "rxe0, the first usable port");
	CHECK_HAS(shown, "::ffff:192.0.2.1 at index 1 (RoCE v2, IPv4)");
	CHECK_HAS(shown, "rxe0 connected to itself");
	CHECK_HAS(shown, "rxeB connected to itself");
	CHECK_HAS(shown, "no remedies\n\nusable  yes\n");

	CHECK_EQ(run("FI_PROVIDER=verbs FI_UCM_DEVICE=rxeB " FI_UCM " doctor --json"), 0);
	CHECK_HAS(shown, "\"gid\":\"::ffff:198.51.100.2\"");
	CHECK_HAS(shown, "FI_PROVIDER=verbs keeps programs from using ucm");
	CHECK_HAS(shown, "\"usable\":true}\n");
}

TEST(doctor_names_a_missing_adapter, .needs = NEED_ROOT)
{
	CHECK_EQ(run("unshare -m sh -c 'for dir in /sys/class/infiniband* /dev/infiniband; do "
	             "mount -t tmpfs none $dir; done; exec " FI_UCM " doctor'"),
	         1);
	CHECK_HAS(shown, "no adapter");
	CHECK_HAS(shown, "rdma link add");

	CHECK_EQ(run("unshare -m sh -c 'mount -t tmpfs none /dev/infiniband; exec " FI_UCM
	             " doctor'"),
	         1);
	CHECK_HAS(shown, "/dev/infiniband/uverbs0 does not exist");
}

static void remove_spare_adapter(void)
{
	shell("rdma link delete rxeDown; ip link delete down0");
}

TEST(doctor_names_a_port_that_is_down, .destructive = true, .restore = remove_spare_adapter)
{
	shell("ip link add down0 type dummy && rdma link add rxeDown type rxe netdev down0");
	CHECK_EQ(run("FI_UCM_DEVICE=rxeDown " FI_UCM " doctor"), 1);
	CHECK_HAS(shown, "rxeDown: the port is down");
	CHECK_HAS(shown, "ip link set");
	CHECK(!strstr(shown, "unset FI_UCM_DEVICE"));
}

TEST(doctor_names_low_memlock_and_device_permissions, .destructive = true, .restore = remove_copies)
{
	make_copies();
	shell("chmod 666 /dev/infiniband/uverbs*");
	CHECK_EQ(run("ulimit -l 64; FI_UCM_DEVICE=rxe0 " AS_NOBODY " doctor"), 1);
	CHECK_HAS(shown, "the memlock limit of 64 KiB is too low");
	CHECK_HAS(shown, "ulimit -l unlimited");
	CHECK_EQ(run("ulimit -l 8192; FI_UCM_DEVICE=rxe0 " AS_NOBODY " doctor"), 0);
	CHECK_HAS(shown, "too low for most MPI jobs");
	CHECK_HAS(shown, "userfaultfd works");

	shell("chmod 600 /dev/infiniband/uverbs*");
	CHECK_EQ(run(AS_NOBODY " doctor"), 1);
	CHECK_HAS(shown, "/dev/infiniband/uverbs0: Permission denied");
}

TEST(doctor_says_why_an_old_kernel_gets_no_cache, .needs = NEED_VM)
{
	CHECK_EQ(run("STAGE_RELEASE=5.10.0 FI_UCM_DEVICE=rxe0 " STAGED FI_UCM " doctor"), 0);
	CHECK_HAS(shown, "registrations are not cached: userfaultfd: before Linux 5.15");
	CHECK_HAS(shown, "use Linux 5.15 or later");
}

TEST(doctor_names_wrong_settings_and_a_missing_provider)
{
	char text[128];

	(void)snprintf(text, sizeof(text), "%s: FI_UCM_GID_INDEX=99 names no GID",
	               client_adapter->name);
	CHECK_EQ(run("FI_UCM_GID_INDEX=99 " FI_UCM " doctor"), 1);
	CHECK_HAS(shown, text);
	CHECK_HAS(shown, "unset FI_UCM_GID_INDEX");

	CHECK_EQ(run("FI_UCM_SL='\033[2J' FI_PROVIDER_PATH=/nonexistent " FI_UCM " doctor"), 1);
	CHECK_HAS(shown, "FI_UCM_SL=\"\\x1b[2J\" is not a number");
	CHECK_HAS(shown, "does not find ucm in /nonexistent");
}

TEST(doctor_suggests_the_right_spelling, .needs = NEED_VM)
{
	CHECK_EQ(run("FI_UCM_DEVICE=rxe0 FI_UCM_DEVCE=rxe0 FI_UMC_SL=1 fi_ucm_pkey=1 " FI_UCM
	             " doctor"),
	         1);
	CHECK_HAS(shown, "FI_UCM_DEVCE is not a setting; did you mean FI_UCM_DEVICE?");
	CHECK_HAS(shown, "FI_UMC_SL is not a setting; did you mean FI_UCM_SL?");
	CHECK_HAS(shown, "fi_ucm_pkey is not a setting; did you mean FI_UCM_PKEY?");
	CHECK(!strstr(shown, "values are valid"));

	CHECK_EQ(run("FI_UCM_DEVICE=rxe0 FI_PROVIDER=umc " FI_UCM " doctor"), 1);
	CHECK_HAS(shown, "\"umc\", which is no provider here; did you mean ucm?");
	CHECK_EQ(run("FI_UCM_DEVICE=rxe0 FI_PROVIDER='ucmx;ofi_rxm' " FI_UCM " doctor"), 1);
	CHECK_HAS(shown, "\"ucmx\", which is no provider here");
}

TEST(doctor_warns_of_settings_that_do_nothing, .needs = NEED_VM)
{
	CHECK_EQ(run("FI_UCM_DEVICE='rxe0, rxEAA,rxeB:2,lo' FI_VERBS_IFACE=vA FI_VERBS_USE_ODP=1 "
	             "FI_UCM_UNHEARD_OF=1 FI_PROVIDER=tcp " FI_UCM " doctor"),
	         0);
	CHECK_HAS(shown,
	          "rxEAA is neither an adapter here nor the interface of one; did you mean rxeA?");
	CHECK_HAS(shown, "rxeB has no port 2");
	CHECK_HAS(shown, "lo is neither an adapter");
	CHECK_HAS(shown, "FI_VERBS_IFACE has no effect on ucm; use FI_UCM_DEVICE");
	CHECK_HAS(shown, "FI_VERBS_USE_ODP has no effect on ucm\n");
	CHECK_HAS(shown, "FI_UCM_UNHEARD_OF is not a setting\n");
	CHECK_HAS(shown, "FI_PROVIDER=tcp keeps programs from using ucm");
	CHECK(!strstr(shown, "values are valid"));

	CHECK_EQ(run("FI_UCM_DEVICE=va,RXE0:1 FI_UCM_TCLASS=0 FI_PROVIDER='UCM;ofi_rxm,tcp' " FI_UCM
	             " doctor"),
	         0);
	CHECK_HAS(shown, "values are valid");
	CHECK_HAS(shown, "no remedies");
}

TEST(doctor_warns_of_a_port_that_nobody_configured, .destructive = true,
     .restore = remove_spare_adapter)
{
	shell("ip link add down0 up type dummy && rdma link add rxeDown type rxe netdev down0");
	(void)run("FI_UCM_DEVICE=rxeDown " FI_UCM " doctor");
	CHECK_HAS(shown, "warning  rxeDown has only link-local GIDs");
	CHECK_HAS(shown, "warning  rxeDown uses traffic class 0");
	CHECK_HAS(shown, "set FI_UCM_TCLASS and FI_UCM_SL");

	CHECK_EQ(run("FI_UCM_DEVICE=rxeDown,rxeB " FI_UCM " doctor"), 0);
	CHECK_HAS(shown, "rxeB, the first usable port");
	CHECK(!strstr(shown, "only link-local GIDs"));
}

TEST(ping_by_host_and_by_text_address, .on = TWO, .needs = NEED_VM)
{
	const struct command server = start("exec " FI_UCM " ping --listen --count 3 198.51.100.2");
	char native[128];

	EVENTUALLY(strstr(look(server), "\nnative "));
	CHECK_HAS(shown, "listening  198.51.100.2:17471\n");
	CHECK_EQ(sscanf(strstr(shown, "ucm://"), "%127s", native), 1);

	CHECK_EQ(run(FI_UCM " addr --resolve 198.51.100.2:17471"), 0);
	CHECK_HAS(shown, "ucm://[::ffff:198.51.100.2]:");
	CHECK_EQ(run(FI_UCM " ping -d rxeA -c 2 -i 0 198.51.100.2"), 0);
	CHECK_HAS(shown, "ATTEMPT  CONNECT_MS  RESENDS  LOOKUPS  RESULT\n");
	CHECK_HAS(shown, "connected  2\n");
	CHECK_EQ(run(FI_UCM " --json ping -d rxeA -c 1 '%s'", native), 0);
	CHECK_HAS(shown, "\"lookups\":0,\"result\":\"connected\"");

	CHECK_EQ(finish(server), 0);
	CHECK_HAS(shown, "requests   3\n");
	CHECK_EQ(run(FI_UCM " ping -d rxeA -c 1 198.51.100.2:17471"), 1);
	CHECK_HAS(shown, "198.51.100.2:17471: no listener");
}

TEST(ping_counts_resends_into_silence)
{
	CHECK_EQ(
	        run(IMPATIENT " " FI_UCM " ping -j -c 1 'ucm://[%s]:1/0xfff0'", server_adapter->ip),
	        1);
	CHECK_HAS(shown, "\"connected\":0,\"resends\":2}");
}

TEST(a_peer_that_never_accepts_is_named_on_both_sides)
{
	struct command client;
	struct event request;
	struct fid_pep *pep;
	struct name name;
	struct node node;

	node_open_info(&node, info_for(hints_for(FI_EP_MSG, NULL), server_adapter->ip, "17471",
	                               FI_SOURCE));
	pep = listen_on(&node, &name);
	client = start("exec " FI_UCM " ping -c 1 \"$TEST_ADDRESS\"");
	request = expect_event(node.eq, FI_CONNREQ, &pep->fid);

	EVENTUALLY(counter(&node, "sent_mra"));
	CHECK_EQ(run(FI_UCM " stat --json %d", getpid()), 0);
	CHECK_HAS(shown, "\"pending\":1,");
	CHECK_HAS(shown, "\"state\":\"REQ_RCVD\",\"side\":\"accept\"");
	EVENTUALLY(!run(FI_UCM " stat %d", client.pid) && strstr(shown, "received_mra"));

	OK(kill(client.pid, SIGINT));
	CHECK_EQ(finish(client), 1);
	CHECK_HAS(shown, "its application has not accepted it");
	fi_freeinfo(request.info);
	CLOSE(pep);
	node_close(&node);
}

static void stay_connected(struct peer *parent)
{
	struct pair p;

	pair_open(&p);
	peer_sync(parent);
	for (;;)
		pause();
}

TEST(stat_reads_a_stopped_process_for_its_owner_alone, .destructive = true,
     .restore = remove_copies)
{
	struct peer subject = peer_start(stay_connected);
	int status;

	make_copies();
	peer_sync(&subject);
	OK(kill(subject.pid, SIGSTOP));
	CHECK_EQ(waitpid(subject.pid, &status, WUNTRACED), subject.pid);

	CHECK_EQ(run(FI_UCM " stat -c 2 -i 0.01 %d", subject.pid), 0);
	CHECK_HAS(shown, "process  stopped\n");
	CHECK_HAS(strstr(shown, "connect_time_"), "process  stopped\n");
	CHECK_HAS(shown, "ESTABLISHED  connect");
	CHECK_HAS(shown, "ESTABLISHED  accept");
	CHECK_HAS(shown, "ucm://[::ffff:192.0.2.1]:");

	CHECK_EQ(run(AS_NOBODY " stat %d", subject.pid), 1);
	CHECK_HAS(shown, "only its owner and root");
	CHECK(!strstr(shown, "ucm://"));
	peer_kill(&subject);
}

TEST(stat_covers_the_whole_host, .needs = NEED_VM)
{
	const struct name mute = ip_name("192.0.2.1", 17472);
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct command client;
	struct peer subject;
	char row[128];

	CHECK_EQ(run(FI_UCM " stat"), 0);
	CHECK_HAS(shown, "no processes\n");

	OK(bind(fd, &mute.sa, sizeof(mute.in)));
	subject = peer_start(stay_connected);
	peer_sync(&subject);
	client = start("exec " FI_UCM " ping -c 99 -i 0 192.0.2.1 17472");
	(void)snprintf(row, sizeof(row), "\"waiting\":[{\"pid\":%d,\"state\":\"LOOKUP\"",
	               client.pid);
	EVENTUALLY(!run(FI_UCM " stat --json") && strstr(shown, row));
	CHECK_HAS(shown, "\"peer\":\"192.0.2.1:17472\"");
	CHECK_HAS(shown, "\"listeners\":0,\"established\":0,\"waiting\":1}");
	CHECK_HAS(shown, "\"listeners\":1,\"established\":2,\"waiting\":0}");
	CHECK_HAS(shown, "{\"counter\":\"established_active\",\"value\":1}");
	CHECK_HAS(shown, "{\"counter\":\"resolver_questions\"");
	CHECK(!strstr(shown, "ESTABLISHED"));

	OK(kill(client.pid, SIGINT));
	CHECK_EQ(finish(client), 1);
	peer_kill(&subject);
	close(fd);
}

TEST(a_crash_leaves_nothing_behind, .needs = NEED_VM)
{
	static const char list[] = "ls -A /dev/shm; cat /proc/sysvipc/shm";
	struct peer subject;
	char before[1024];

	/* The other directories are the host's, and change meanwhile. */
	OK(setenv("TMPDIR", "/dev/shm", 1));
	OK(chdir("/dev/shm"));
	CHECK_EQ(run("%s", list), 0);
	(void)snprintf(before, sizeof(before), "%.1023s", shown);
	subject = peer_start(stay_connected);
	peer_sync(&subject);
	CHECK_EQ(run("stat -L -c 'mode %%a, %%h links' $(find /proc/%d/fd -lname '*fi_ucm-stats*')",
	             subject.pid),
	         0);
	CHECK_HAS(shown, "mode 400, 0 links");
	peer_kill(&subject);

	CHECK_EQ(run(FI_UCM " stat %d", subject.pid), 1);
	CHECK_HAS(shown, "no such process");
	CHECK_EQ(run("%s", list), 0);
	CHECK(!strcmp(shown, before));
}
