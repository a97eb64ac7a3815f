/*
 * settings.c
 *		Stands in for settings, catalogs and policies, which are the same throughout a run.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/pmsignal.h"
#include "storage/sinval.h"
#include "tcop/tcopprot.h"
#include "utils/resowner.h"

#include "test/simulator/world/run.h"
#include "common/compat.h"
#include "common/relations.h"
#include "common/settings.h"
#include "lock/model/policies.h"
#include "test/simulator/standins/standins.h"

/* inert.ld gives these two their many names. */
extern uintptr_t do_nothing(void);
extern uintptr_t return_one(void);

PER_PROCESS int lf_timeout = 5000;
PER_PROCESS int64 session_grace;

Oid MyDatabaseId = 1;
int MaxBackends = MAX_PROCESSES;
int MyXactFlags;
uint64 SharedInvalidMessageCounter;
ResourceOwner CurrentResourceOwner;
ResourceOwner TopTransactionResourceOwner;
CommandDest whereToSendOutput = DestRemote;
WaitEventSet *FeBeWaitSet = (WaitEventSet *) &whereToSendOutput; /* anything but NULL */
volatile sig_atomic_t ConfigReloadPending;
volatile sig_atomic_t postmaster_possibly_dead;

uintptr_t
do_nothing(void)
{
	return 0;
}

uintptr_t
return_one(void)
{
	return 1;
}

int64
lf_session_grace(void)
{
	return session_grace;
}

int
lf_min_standbys(void)
{
	return LF_AUTOMATIC_STANDBYS;
}

int
lf_evict_after(void)
{
	return shape.evict_after_ms;
}

int
lf_max_blocked_calls(void)
{
	return shape.max_blocked_calls;
}

Oid
lf_relation_oid(LfRelation relation)
{
	return FirstNormalObjectId + relation;
}

LfInstall
lf_current_install(void)
{
	return (LfInstall){.database = MyDatabaseId, .leases = lf_relation_oid(LF_LEASES)};
}

uint64
lf_relation_version(LfRelation relation)
{
	return 1 + server.invalidations;
}

uint64
policies_current_version(void)
{
	return 1 + server.invalidations / 2;
}

/* The checks learn from the history why each grant has ended. */
const Policy *
policy_for(const char *name)
{
	static const Policy policy = {.full_history = true};

	return &policy;
}
