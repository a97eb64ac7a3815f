/*
 * refusal.c
 *		LF001 for a token below the mark, with its likely cause.
 *
 * Tokens may come from anywhere, so the cause is never certain.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "common/errors.h"
#include "common/stats.h"
#include "fence/counter.h"
#include "fence/refusal.h"

void
lf_refuse_stale(const Fence *fence, const Mark *mark, int64 token)
{
	int64 counter = lf_token_counter();
	bool is_counter_behind = token <= counter && counter < mark->token;
	StringInfoData detail;

	initStringInfo(&detail);
	appendStringInfo(&detail, "The table has accepted token %lld%s.", (long long) mark->token,
					 mark->id.key != NULL && mark->exists ? " for this row's key" : "");
	if (mark->id.key != NULL && !mark->exists)
		appendStringInfoString(&detail, " That is the floor for each key without a mark.");
	if (fence->marks_were_lost)
		appendStringInfoString(&detail, " Its marks were missing, and were read from its rows.");
	if (is_counter_behind)
		appendStringInfoString(&detail, " This database has issued no token that high.");

	lf_count(LF_STAT_STALE_WRITES);
	ereport(
		ERROR, errcode(ERRCODE_LF_STALE_TOKEN),
		errmsg("stale fencing token %lld for table \"%s\"", (long long) token, fence->table_name),
		errdetail_internal("%s", detail.data),
		fence->marks_were_lost || is_counter_behind
			? errhint("If the database was restored without lockfence's own data, its tokens have "
					  "started again: call lockfence.advance_tokens, and acquire the lock again. "
					  "Otherwise the lock has passed to another holder, or a write brought a bogus "
					  "token, which the table's owner can undo with lockfence.reset_fence.")
			: errhint("If the lock has passed to another holder, stop, and acquire it again. If it "
					  "has not, a write brought another lock's token or a bogus one, which the "
					  "table's owner can undo with lockfence.reset_fence."));
}
