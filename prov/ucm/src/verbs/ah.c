/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/ah.h"

#include <errno.h>
#include <stdlib.h>

#include "util/errors.h"

int ucm_ah_create(struct ucm_dev *dev, struct ibv_pd *pd, const struct ucm_path *path,
                  struct ucm_ah **ah)
{
	struct ucm_ah *made = malloc(sizeof(*made));
	struct ibv_ah_attr attr;
	int err;

	if (!made)
		return -ENOMEM;
	made->generation = atomic_load(&dev->generation);
	atomic_init(&made->refs, 1);
	err = ucm_dev_ah_attr(dev, path, &attr);
	if (!err) {
		made->bare_lid = attr.is_global || ucm_gid_is_zero(path->gid) ? 0 : path->lid;
		ucm_assert_may_block();
		made->ah = ibv_create_ah(pd, &attr);
		if (!made->ah)
			err = ucm_verbs_error("ibv_create_ah", errno);
	}
	ucm_count(err ? &dev->counters->ah_errors : &dev->counters->ah_created);
	if (err) {
		free(made);
		return err;
	}
	*ah = made;
	return 0;
}

void ucm_ah_put_later(struct ucm_ah *ah, struct ucm_ah_list *unused)
{
	if (ah && atomic_fetch_sub(&ah->refs, 1) == 1)
		SLIST_INSERT_HEAD(unused, ah, link);
}

void ucm_ah_list_destroy(struct ucm_ah_list *unused)
{
	for (struct ucm_ah *ah = SLIST_FIRST(unused), *next; ah; ah = next) {
		next = SLIST_NEXT(ah, link);
		ucm_assert_may_block();
		ibv_destroy_ah(ah->ah);
		free(ah);
	}
	SLIST_INIT(unused);
}

void ucm_ah_put(struct ucm_ah *ah)
{
	struct ucm_ah_list unused = SLIST_HEAD_INITIALIZER(unused);

	ucm_ah_put_later(ah, &unused);
	ucm_ah_list_destroy(&unused);
}
