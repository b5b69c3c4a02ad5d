/* SPDX-License-Identifier: BSD-2-Clause */
/* These rows come from the source of Linux and rdma-core. Keep ADAPTERS in fi_ucm(7) in step. */
#include "verbs/driver.h"

#include "base/macros.h"

/* vendor_id is an IEEE OUI on some adapters and a PCI vendor on others. */
#define OUI_MELLANOX 0x02c9
#define OUI_OMNI_PATH 0x1175
#define OUI_SOFT_ROCE 0xffffff
#define PCI_BROADCOM 0x14e4
#define PCI_MELLANOX 0x15b3
#define PCI_ALIBABA 0x1ded
#define PCI_INTEL 0x8086

#define ANY_PART 0, UINT32_MAX

/* The first row that matches counts. */
static const struct {
	uint32_t vendor;
	uint32_t first_part;
	uint32_t last_part;
	struct ucm_driver driver;
} drivers[] = {
	/* mlx4, and with it mthca. */
	{ OUI_MELLANOX, 0x1002, 0x1010, { .has_ud = true } },
	{ OUI_MELLANOX, 0x5a44, 0x676e, { .has_ud = true } },
	/* mlx5. Its modify_qp and destroy_qp enter the CQ, and our workers make those calls. */
	{ OUI_MELLANOX, ANY_PART, { .has_ud = true, .single_threaded = "MLX5_SINGLE_THREADED" } },
	{ PCI_MELLANOX, ANY_PART, { .has_ud = true, .single_threaded = "MLX5_SINGLE_THREADED" } },
	/*
	 * bnxt_re. Some versions report that a reset worked, but go on flushing whatever is posted.
	 * The library masks the top byte of src_qp with that byte's shift instead of its mask.
	 */
	{ PCI_BROADCOM, ANY_PART, { .has_ud = true, .no_reset = true, .src_qp_lost = 0xff0000 } },
	/* irdma takes RESET to mean ERR, and refuses INIT after that. */
	{ PCI_INTEL, ANY_PART, { .has_ud = true, .no_reset = true } },
	/* hfi1 and qib. */
	{ OUI_OMNI_PATH, ANY_PART, { .has_ud = true } },
	/* rxe. */
	{ OUI_SOFT_ROCE, ANY_PART, { .no_last_wqe_event = true, .keeps_route = true } },
	/* erdma as RoCE. A trial QP would not show what its library lacks. */
	{ PCI_ALIBABA, ANY_PART, { .unusable = "erdma has no address handles for UD QPs" } },
};

const struct ucm_driver *ucm_driver_find(const struct ibv_device_attr *attr)
{
	static const struct ucm_driver other;

	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++)
		if (drivers[i].vendor == attr->vendor_id &&
		    drivers[i].first_part <= attr->vendor_part_id &&
		    drivers[i].last_part >= attr->vendor_part_id)
			return &drivers[i].driver;
	return &other;
}
