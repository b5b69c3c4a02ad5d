/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions and their cache. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_rma.h>

#include "../common/dgram.h"
#include "buffer.h"

#define LARGE (80 * PAGE)
#define NO_CACHE (UINT64_C(1) << 60)
#define RXM_KEY (UINT64_C(1) << 31)
#define NOBODY 65534

TEST(new_pages_at_an_old_address_are_registered_anew, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = open_with_cached_buffer(), *elsewhere = map(NULL, SIZE, PRIVATE);

	note("munmap and mmap");
	OK(munmap(buf, SIZE));
	expect_invalidated(map(buf, SIZE, PRIVATE));
	note("mmap over one page");
	map(buf + PAGE, PAGE, PRIVATE);
	expect_invalidated(buf);
	note("madvise");
	OK(madvise(buf + SIZE - PAGE, PAGE, MADV_DONTNEED));
	expect_invalidated(buf);
	note("mremap onto it");
	CHECK(mremap(elsewhere, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, buf) == buf);
	expect_invalidated(buf);
	note("mremap away");
	CHECK(mremap(buf, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL) != MAP_FAILED);
	expect_invalidated(buf);
	CHECK_EQ(counter(&p.client, "mr_cache_invalidations"), 5);
	pair_close(&p);
}

TEST(an_open_region_outlives_its_memory_but_is_not_shared, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = open_with_cached_buffer();
	struct fid_mr *old = reg(buf, SIZE, FI_SEND, 0, 0);

	expect_invalidated(map(buf, SIZE, PRIVATE));
	CHECK_EQ(fi_close(&p.client.domain->fid), -FI_EBUSY);
	CLOSE(old);
	CHECK(send_fresh(buf));
	pair_close(&p);
}

TEST(shared_memory_is_not_cached)
{
	const int fd = memfd_create("shared", MFD_CLOEXEC);
	uint8_t *buf;

	OK(ftruncate(fd, SIZE));
	buf = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(buf != MAP_FAILED);
	pair_open(&p);
	CHECK(!send_fresh(buf));
	OK(ftruncate(fd, 0));
	OK(ftruncate(fd, SIZE));
	CHECK(!send_fresh(buf));
	pair_close(&p);
}

TEST(a_fork_disturbs_neither_side, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = open_with_cached_buffer();
	const pid_t child = fork();
	int status;

	if (!child) {
		memset(buf, 0, SIZE);
		_exit(munmap(buf, SIZE) || count_fds("userfaultfd"));
	}
	expect_invalidated(buf);
	CHECK_EQ(waitpid(child, &status, 0), child);
	OK(status);
	OK(munmap(buf, SIZE));
	expect_invalidated(map(buf, SIZE, PRIVATE));
	pair_close(&p);
}

TEST(a_hit_needs_the_same_access_and_a_range_within, .needs = NEED_USERFAULTFD | NEED_VM)
{
	const uint8_t *buf = map(NULL, SIZE, PRIVATE);

	node_open(&p.client, client_adapter);
	CHECK_EQ(count_fds("userfaultfd"), 0);
	CHECK(!is_hit(buf + 100, 200));
	CHECK(!is_hit(buf + 200, 200));
	CHECK(is_hit(buf + 100, 200) && is_hit(buf + 299, 101) && is_hit(buf + 150, 1));
	CHECK(!is_hit(buf + 99, 2) && !is_hit(buf + 399, 2) && !is_hit(buf + 150, 200));
	CHECK(!is_hit_as(buf + 100, 200, FI_RECV, 0, 0));
	CHECK(!is_hit_as(buf + 100, 200, FI_SEND, 0, NO_CACHE));
	CHECK(!is_hit(buf, SIZE) && is_hit(buf + 99, 400));
	node_close(&p.client);
	CHECK_EQ(count_fds("userfaultfd"), 0);
	CHECK_EQ(count_rdma("mr"), 0);
}

TEST(memory_that_is_never_reused_is_left_alone_until_some_is, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = map(NULL, SIZE, PRIVATE);
	int tries = 0;

	node_open(&p.client, client_adapter);
	for (int round = 0; round < 70; round++)
		CHECK(!is_hit(map(buf, SIZE, PRIVATE), SIZE));
	CHECK_LE(counter(&p.client, "mr_cache_invalidations"), 40);
	while (!is_hit(buf, SIZE))
		CHECK_LE(++tries, 40);
	CHECK(!is_hit(map(buf, SIZE, PRIVATE), SIZE) && is_hit(buf, SIZE));
	node_close(&p.client);
}

static ssize_t send_no_credits(struct fid_ep *ep, uint64_t credits)
{
	return 0;
}

/* rxm makes itself known by giving the domain a handler for flow control. */
static void pose_as_rxm(struct fid_domain *domain)
{
	struct {
		size_t size;
		void (*others[3])(void);
		void (*set_send_handler)(struct fid_domain *, __typeof__(&send_no_credits));
	} * ops;

	OK(fi_open_ops(&domain->fid, "ofix_flow_ctrl_v1", 0, (void **)&ops, NULL));
	ops->set_send_handler(domain, send_no_credits);
}

TEST(a_key_that_the_application_gave_out_dies_with_its_region, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = map(NULL, SIZE, PRIVATE);
	struct completion completion;
	struct fid_mr *mr;
	uint64_t key;

	pair_open(&p);
	for (int round = 0; round < 2; round++)
		CHECK(!is_hit_as(buf, SIZE, FI_REMOTE_READ, RXM_KEY, 0));
	pose_as_rxm(p.client.domain);
	for (int round = 0; round < 2; round++) {
		CHECK_EQ(is_hit_as(buf, SIZE, FI_REMOTE_READ, RXM_KEY, 0), round);
		CHECK(!is_hit_as(buf, SIZE, FI_REMOTE_WRITE, RXM_KEY, 0));
		CHECK(!is_hit_as(buf, SIZE, FI_REMOTE_READ, 0, 0));
		CHECK(!is_hit_as(buf, SIZE, FI_REMOTE_READ, FI_KEY_NOTAVAIL, 0));
	}
	mr = reg(buf, SIZE, FI_REMOTE_READ, 0, 0);
	key = fi_mr_key(mr);
	OK(fi_read(p.server_ep, p.server.buf, SIZE, p.server.desc, 0, (uintptr_t)buf, key, CTX(1)));
	expect_completion(p.server.cq, CTX(1));
	CLOSE(mr);
	OK(fi_read(p.server_ep, p.server.buf, SIZE, p.server.desc, 0, (uintptr_t)buf, key, CTX(2)));
	CHECK(next_completion(p.server.cq, PATIENCE_MS, &completion));
	CHECK(completion.err);
	pair_close(&p);
}

TEST(a_setting_lets_remote_keys_outlive_their_regions, .env = "FI_UCM_MR_CACHE_REMOTE=1",
     .needs = NEED_USERFAULTFD)
{
	const uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE;
	uint8_t *buf = map(NULL, SIZE, PRIVATE);

	pair_open(&p);
	for (unsigned int round = 0; round < 4; round++) {
		const uint64_t before = hits();
		struct fid_mr *mr;
		uint64_t key;

		if (round == 2)
			map(buf, SIZE, PRIVATE);
		mr = reg(buf, SIZE, access, 0, 0);
		key = fi_mr_key(mr);
		CLOSE(mr);
		CHECK_EQ(hits() - before, round % 2);
		fill(p.server.buf, SIZE, round);
		OK(fi_write(p.server_ep, p.server.buf, SIZE, p.server.desc, 0, (uintptr_t)buf, key,
		            CTX(1)));
		expect_completion(p.server.cq, CTX(1));
		CHECK(is_filled(buf, SIZE, round));
	}
	CHECK(!is_hit_as(buf, SIZE, FI_REMOTE_READ, 0, 0));
	CHECK(!is_hit_as(buf, SIZE, access, 0, NO_CACHE));
	pair_close(&p);
}

TEST(the_lowest_check_still_sees_an_unmap, .env = "FI_UCM_MR_CACHE_CHECK=0",
     .needs = NEED_USERFAULTFD)
{
	expect_invalidated(map(open_with_cached_buffer(), SIZE, PRIVATE));
	pair_close(&p);
}

static void rdm_send_to_self(const struct station *rdm, fi_addr_t self, uint8_t *buf,
                             unsigned int seed)
{
	struct fid_cq *cq = rdm->node.cq;
	struct completion completion;

	fill(buf, LARGE, seed);
	OK(fi_recv(rdm->ep, buf + LARGE, LARGE, NULL, FI_ADDR_UNSPEC, CTX(1)));
	EVENTUALLY(!next_completion(cq, 0, &completion) &&
	           !fi_send(rdm->ep, buf, LARGE, NULL, self, CTX(2)));
	for (int i = 0; i < 2; i++) {
		EVENTUALLY(next_completion(cq, 0, &completion));
		OK(completion.err);
	}
	CHECK(is_filled(buf + LARGE, LARGE, seed));
}

TEST(rxm_registers_the_buffers_of_large_messages_once, .needs = NEED_USERFAULTFD)
{
	struct fi_info *hints = hints_for(FI_EP_RDM, client_adapter);
	uint8_t *buf = map(NULL, 2 * LARGE, PRIVATE);
	struct station rdm;
	fi_addr_t self;

	/* Counters are the port's, and only a domain of the provider itself gives them. */
	node_open(&p.client, client_adapter);
	hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
	station_open_info(&rdm, info_for(hints, NULL, NULL, 0));
	self = av_add(rdm.av, &rdm.name);

	rdm_send_to_self(&rdm, self, buf, 1);
	rdm_send_to_self(&rdm, self, buf, 2);
	CHECK_EQ(hits(), 2);
	rdm_send_to_self(&rdm, self, map(buf, 2 * LARGE, PRIVATE), 3);
	CHECK_EQ(hits(), 2);
	station_close(&rdm);
	node_close(&p.client);
}

/* Both caps allow three pages. */
static void expect_three_kept(void)
{
	const uint8_t *buf = map(NULL, 4 * PAGE, PRIVATE);
	size_t others;

	node_open(&p.client, client_adapter);
	others = count_rdma("mr");
	CHECK(!is_hit(buf, 1) && !is_hit(buf + PAGE, 1) && !is_hit(buf + 2 * PAGE, 1));
	CHECK(is_hit(buf, 1));
	CHECK(!is_hit(buf + 3 * PAGE, 1));
	CHECK_EQ(count_rdma("mr"), others + 3);
	CHECK(is_hit(buf, 1) && is_hit(buf + 2 * PAGE, 1) && !is_hit(buf + PAGE, 1));
	node_close(&p.client);
}

TEST(the_count_is_capped, .env = "FI_UCM_MR_CACHE_COUNT=3", .needs = NEED_USERFAULTFD | NEED_VM)
{
	expect_three_kept();
}

TEST(the_size_is_capped, .env = "FI_UCM_MR_CACHE_SIZE=0x3000", .needs = NEED_USERFAULTFD | NEED_VM)
{
	expect_three_kept();
}

TEST(the_cache_can_be_turned_off, .env = "FI_UCM_MR_CACHE_COUNT=0")
{
	expect_no_cache();
}

/* As in a container. */
TEST(without_userfaultfd_there_is_no_cache, .needs = NEED_ROOT)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
	         &(struct sock_fprog){ COUNT_OF(rules), rules }));
	expect_no_cache();
}

TEST(idle_regions_give_way_at_the_memlock_limit, .needs = NEED_USERFAULTFD | NEED_ROOT)
{
	const size_t limit = 24 << 20;
	const uint8_t *idle = map(NULL, limit / 3, PRIVATE), *big = map(NULL, limit, PRIVATE);
	struct fid_mr *mr;

	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit, limit }));
	node_open(&p.client, client_adapter);
	OK(seteuid(NOBODY));
	CHECK(!is_hit(idle, limit / 3) && is_hit(idle, limit / 3));
	CHECK(!is_hit(big, 2 * limit / 3));
	CHECK(!is_hit(idle, limit / 3));
	CHECK_EQ(fi_mr_reg(p.client.domain, big, limit, FI_SEND, 0, 0, 0, &mr, NULL), -FI_ENOMEM);
	CHECK_EQ(logged("RLIMIT_MEMLOCK"), 1);
	OK(seteuid(0));
	node_close(&p.client);
}

/* The allocator unmaps and discards with its own locks held, while others register. */
static void *churn(void *arg)
{
	for (size_t round = 0; round < 10; round++) {
		const size_t size = (round % 5 + 1) * 40000;
		uint8_t *heap = malloc(size), *mapped = map(NULL, SIZE, PRIVATE);

		CHECK(heap);
		memset(heap, 1, size);
		CLOSE(reg(heap, size, FI_RECV, 0, 0));
		CLOSE(reg(mapped, SIZE, FI_SEND, 0, 0));
		CLOSE(reg(p.client.buf + round, 1, FI_SEND, 0, 0));
		free(heap);
		OK(munmap(mapped, SIZE));
	}
	return NULL;
}

TEST(threads_that_register_and_unmap_cause_no_stale_hit)
{
	pthread_t threads[3];

	pair_open(&p);
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		OK(pthread_create(&threads[i], NULL, churn, NULL));
	for (int round = 0; round < 10; round++) {
		uint8_t *buf = map(NULL, SIZE, PRIVATE);

		send_fresh(buf);
		OK(munmap(buf, SIZE));
	}
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		OK(pthread_join(threads[i], NULL));
	pair_close(&p);
}

TEST(what_cannot_be_registered_is_refused)
{
	struct iovec iov[2] = { { map(NULL, SIZE, PRIVATE), SIZE } };
	struct fi_mr_attr attr = {
		.mr_iov = iov, .iov_count = 1, .access = FI_SEND, .context = CTX(7)
	};
	struct fid_domain *domain;
	struct fid_mr *mr;

	node_open(&p.client, client_adapter);
	domain = p.client.domain;
	OK(fi_mr_regattr(domain, &attr, 0, &mr));
	CHECK(mr->fid.context == CTX(7) && mr->fid.fclass == FI_CLASS_MR);
	CLOSE(mr);
	CLOSE(reg(NULL, 0, FI_SEND, 0, 0));

	CHECK_EQ(fi_mr_regv(domain, iov, 2, FI_SEND, 0, 0, 0, &mr, NULL), -FI_EINVAL);
	CHECK_EQ(fi_mr_reg(domain, iov, 1, FI_SEND, 1, 0, 0, &mr, NULL), -FI_EINVAL);
	CHECK_EQ(fi_mr_reg(domain, iov, SIZE_MAX, FI_SEND, 0, 0, 0, &mr, NULL), -FI_EINVAL);
	CHECK_EQ(fi_mr_reg(domain, NULL, 1, FI_SEND, 0, 0, 0, &mr, NULL), -FI_EFAULT);
	CHECK_EQ(fi_mr_regattr(domain, NULL, 0, &mr), -FI_EINVAL);
	CHECK_EQ(fi_mr_regattr(domain, &attr, UINT64_C(1) << 40, &mr), -FI_EBADFLAGS);
	attr.auth_key = (uint8_t[]){ 1 };
	attr.auth_key_size = 1;
	CHECK_EQ(fi_mr_regattr(domain, &attr, 0, &mr), -FI_EINVAL);
	node_close(&p.client);
}

/* fi_mr(3) lets a program without FI_HMEM leave these fields unset. */
TEST(the_fields_for_device_memory_are_ignored)
{
	const struct iovec iov = { map(NULL, SIZE, PRIVATE), SIZE };
	struct fi_mr_attr attr = { .mr_iov = &iov, .iov_count = 1, .access = FI_SEND };
	struct fid_mr *mr;

	memset(&attr.iface, 0x5a, sizeof(attr.iface));
	memset(&attr.device, 0x5a, sizeof(attr.device));
	node_open(&p.client, client_adapter);
	OK(fi_mr_regattr(p.client.domain, &attr, 0, &mr));
	CLOSE(mr);
	node_close(&p.client);
}
