/*
 * gather.c
 *		Keeps busy callers in one batch.
 *
 * However small it is, a batch costs a commit, and usually a flush on every node.
 * Left alone, callers that come straight back split into groups that take turns,
 * and pay that once for each group. So after a batch with a crowd of them, the
 * keeper holds the next one until they are back, or it is full.
 *
 * It waits only for those who have lately come back in about the time of a call,
 * never for arrivals that it could merely hope for. And it waits for PATIENCE at
 * most after the commit, and as long again after the answers. Only the moment at
 * which a batch starts depends on this file, and no guarantee does.
 *
 * Gain in make bench: 1.38 times, for 16 clients renewing on three nodes.
 */
#include "postgres.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/gather.h"

/* So many callers in one batch are worth keeping together. */
#define CROWD 4

#define PATIENCE MILLISECONDS(2)

/* A larger batch would save little more, and leave the processors idle during its flush. */
#define FULL_BATCH 32
#define FULL_UNFLUSHED_BATCH 8

/* A backend's call is prompt if it follows the last reply in about the time of a call. */
static TimestampTz prompt_until;
static bool last_call_was_prompt;
static uint64 expected_after; /* the batch whose successor waits for us, or 0 */

/* It takes two prompt calls, since a worker may release, acquire at once, and then go to work. */
static bool
note_call(TimestampTz now)
{
	bool prompt = now < prompt_until;
	bool twice = prompt && last_call_was_prompt;

	last_call_was_prompt = prompt;
	return twice;
}

void
gather_note_reply(const Call *call)
{
	TimestampTz now = lf_clock_now();

	prompt_until = now + Min(2 * (now - call->posted_at), PATIENCE);
	expected_after = call->expected_after;
}

bool
gather_note_post(Mailbox *mailbox, Call *call)
{
	Gathering *gathering = &mailbox->gathering;

	call->returns_quickly = note_call(call->posted_at);
	if (gathering->ends_at != DT_NOBEGIN)
	{
		gathering->missing -= expected_after == gathering->after;
		if (gathering->missing == 0 || --gathering->room == 0)
			gathering->ends_at = DT_NOBEGIN;
	}
	expected_after = 0;
	return call->posted_at >= gathering->ends_at;
}

void
gather_begin(Mailbox *mailbox, const List *decided, bool flushed)
{
	int full = flushed ? FULL_BATCH : FULL_UNFLUSHED_BATCH;
	Proof usual_proof = flushed ? PROOF_NEW_COMMIT : PROOF_NONE;
	Gathering gathering = {.after = mailbox->batches, .room = full, .ends_at = DT_NOBEGIN};
	const ListCell *cell;

	foreach_call(call, mailbox, STAGE_POSTED)
	{
		if (--gathering.room == 0)
			break;
	}
	foreach(cell, decided)
	{
		Call *call = lfirst(cell);

		if (call->returns_quickly && !call_has_failed(call) &&
			call->confirmation.proof == usual_proof && !call_is_background(call))
		{
			call->expected_after = gathering.after;
			gathering.missing++;
		}
	}
	if (gathering.missing >= CROWD && gathering.missing < FULL_BATCH && gathering.room > 0)
		gathering.ends_at = lf_clock_now() + PATIENCE;
	mailbox->gathering = gathering;
}

void
gather_note_answer(Mailbox *mailbox, const Call *call, TimestampTz now)
{
	Gathering *gathering = &mailbox->gathering;

	if (call->expected_after == gathering->after && gathering->ends_at != DT_NOBEGIN)
		gathering->ends_at = now + PATIENCE;
}
