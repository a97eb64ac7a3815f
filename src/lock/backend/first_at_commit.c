/*
 * first_at_commit.c
 *		Runs a check ahead of every other pre-commit callback.
 *
 * postgres_fdw commits on the other server in such a callback, which it
 * registers when a session first uses it. The server runs the newest callback
 * first. So while there is a check, ours is registered anew after each statement.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "tcop/utility.h"
#include "utils/resowner.h"

#include "lock/backend/first_at_commit.h"

static void (*pending_check)(void);

static ExecutorEnd_hook_type next_executor_end;
static ProcessUtility_hook_type next_process_utility;

static void
at_transaction_event(XactEvent event, void *argument)
{
	void (*check)(void) = pending_check;

	if (event != XACT_EVENT_PRE_COMMIT || check == NULL)
		return;

	/* A later callback may run statements, which must not change the list under the server. */
	pending_check = NULL;
	check();
}

static void
move_to_front(void)
{
	if (pending_check == NULL)
		return;
	UnregisterXactCallback(at_transaction_event, NULL);
	RegisterXactCallback(at_transaction_event, NULL);
}

static void
executor_end(QueryDesc *query)
{
	next_executor_end(query);
	move_to_front();
}

static void
process_utility(PlannedStmt *statement, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo parameters,
				QueryEnvironment *environment, DestReceiver *destination,
				QueryCompletion *completion)
{
	next_process_utility(statement, text, read_only_tree, context, parameters, environment,
						 destination, completion);
	move_to_front();
}

/* The utility hook misses the statement that installs it. This sees its portal end. */
static void
at_resource_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *argument)
{
	if (is_commit && phase == RESOURCE_RELEASE_BEFORE_LOCKS)
		move_to_front();
}

/* A session that never guards pays nothing for these. */
static void
install_hooks(void)
{
	RegisterResourceReleaseCallback(at_resource_release, NULL);
	next_executor_end = ExecutorEnd_hook != NULL ? ExecutorEnd_hook : standard_ExecutorEnd;
	ExecutorEnd_hook = executor_end;
	next_process_utility =
		ProcessUtility_hook != NULL ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process_utility;
}

void
first_at_commit(void (*check)(void))
{
	if (check != NULL && next_executor_end == NULL)
		install_hooks();
	pending_check = check;
	move_to_front();
}
