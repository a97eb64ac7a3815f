/*
 * lockfence.c
 *		The library's entry point.
 */
#include "postgres.h"

#include "fmgr.h"

#include "common/compat.h"
#include "common/settings.h"
#include "common/shared.h"
#include "fence/eviction.h"
#include "lock/keeper/right_of_way.h"

PG_MODULE_MAGIC;

void
_PG_init(void)
{
	lf_define_settings();
	lf_shared_reserve();
	lf_register_eviction();
	right_of_way_explain_errors();
}
