/*
 * gather.c
 *		One call to the database for the requests that arrive together.
 *
 * A batch has one statement and one role. The first request to need it leads
 * it: its thread waits for the batch before it and for a connection, and then
 * makes the call. Those that arrive meanwhile join, in order. So a request that
 * comes alone waits for nothing, and batches grow with the load.
 */
#include "cli/serve/gather.h"

#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "cli/serve/condition.h"

/* A batch waits no longer for the one before it, whose connection may be frozen. */
#define PATIENCE 50

#define SQLSTATE_DISK_FULL "53100"

typedef struct Member
{
	Part part;
	PGresult *row;
	DbError *error;
	sem_t answered;
} Member;

typedef struct Batch
{
	struct Batch *next;
	const Gathering *gathering;
	const Role *role;
	const char *argument;
	pthread_cond_t turn;
	bool is_open;
	int count;
	Member *members[GATHER_MAX_REQUESTS]; /* the leader is the first */
} Batch;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Batch *batches; /* oldest first */

static bool
is_for(const Batch *batch, const Gathering *gathering, const Part *part)
{
	return batch->gathering == gathering &&
		   strcmp(batch->role->name, part->request->role.name) == 0 &&
		   (part->argument == NULL || strcmp(batch->argument, part->argument) == 0);
}

/* The extension counts a repeat within a call once, but a second release must fail. */
static bool
has_room_for(const Batch *batch, const Part *part)
{
	if (!batch->is_open || batch->count == GATHER_MAX_REQUESTS)
		return false;
	for (int i = 0; batch->gathering->separates_repeats && i < batch->count; i++)
	{
		if (batch->members[i]->part.request->token == part->request->token)
			return false;
	}
	return true;
}

static Batch *
oldest_like(const Batch *batch)
{
	Batch *other = batches;

	while (other != NULL && !is_for(other, batch->gathering, &batch->members[0]->part))
		other = other->next;
	return other;
}

/* Adds the member to a batch. If there is none for it, lists "own" and returns true. */
static bool
join_or_lead(Member *member, Batch *own)
{
	Batch **link = &batches;
	bool leads;

	pthread_mutex_lock(&mutex);
	while (*link != NULL &&
		   !(is_for(*link, own->gathering, &member->part) && has_room_for(*link, &member->part)))
		link = &(*link)->next;
	leads = *link == NULL;
	if (leads)
	{
		condition_init(&own->turn);
		*link = own;
	}
	(*link)->members[(*link)->count++] = member;
	pthread_mutex_unlock(&mutex);
	return leads;
}

static void
await_turn(Batch *batch)
{
	Millis deadline = clock_now() + PATIENCE;

	pthread_mutex_lock(&mutex);
	while (oldest_like(batch) != batch && clock_now() < deadline)
		condition_wait(&batch->turn, &mutex, deadline);
	pthread_mutex_unlock(&mutex);
}

static void
close_batch(Batch *batch)
{
	pthread_mutex_lock(&mutex);
	batch->is_open = false;
	pthread_mutex_unlock(&mutex);
}

static void
end_batch(Batch *batch)
{
	Batch **link = &batches;
	Batch *next;

	pthread_mutex_lock(&mutex);
	while (*link != batch)
		link = &(*link)->next;
	*link = batch->next;
	next = oldest_like(batch);
	if (next != NULL)
		pthread_cond_signal(&next->turn);
	pthread_mutex_unlock(&mutex);
	pthread_cond_destroy(&batch->turn);

	for (int i = 1; i < batch->count; i++)
		sem_post(&batch->members[i]->answered);
}

static PGresult *
copy_row(const PGresult *rows, int row)
{
	PGresult *copy = allocated(PQcopyResult(rows, PG_COPYRES_ATTRS));

	for (int column = 0; column < PQnfields(rows); column++)
	{
		if (!PQsetvalue(copy, 0, column, PQgetvalue(rows, row, column),
						PQgetlength(rows, row, column)))
			allocated(NULL);
	}
	return copy;
}

/* Gives each of the members its row, or returns false. */
static bool
call_for(const Batch *batch, Member *const *members, int count, Db *db, const DbLimit *limit,
		 DbError *error)
{
	json_t *elements = json_array();
	char *array;
	PGresult *rows;
	bool has_rows;

	for (int i = 0; i < count; i++)
		json_array_append(elements, members[i]->part.element);
	array = call_json(elements);
	rows = call_on(db, batch->role,
				   &(Statement){.sql = batch->gathering->sql, .values = {array, batch->argument}},
				   limit, error);
	has_rows = rows != NULL;
	for (int i = 0; has_rows && i < count; i++)
		members[i]->row = copy_row(rows, i);
	PQclear(rows);
	free(array);
	return has_rows;
}

/* Only its message tells a lease that was too short to be confirmed from a missing quorum. */
static bool
may_concern_one_member(const DbError *error)
{
	return db_error_is(error, SQLSTATE_CLASS_BAD_VALUE) ||
		   db_error_is(error, SQLSTATE_NOT_ALLOWED) || db_error_is(error, SQLSTATE_DISK_FULL) ||
		   (db_error_is(error, SQLSTATE_NO_QUORUM) && strstr(error->message, "lease of") != NULL);
}

/*
 * One request can fail a whole call, so such a call is halved until that request
 * is alone. Returns how many have their answers. The rest share *error.
 */
static int
call_in_pieces(const Batch *batch, Db *db, const DbLimit *limit, DbError *error)
{
	int done = 0;
	int size = batch->count;

	while (done < batch->count)
	{
		if (size > batch->count - done)
			size = batch->count - done;
		if (call_for(batch, batch->members + done, size, db, limit, error))
		{
			done += size;
			size *= 2;
		}
		else if (!may_concern_one_member(error))
			break;
		else if (size == 1)
			*batch->members[done++]->error = *error;
		else
			size /= 2;
	}
	return done;
}

static void
lead(Batch *batch)
{
	CallKind kind = batch->gathering->kind;
	DbLimit limit;
	DbError error;
	Db db;
	bool is_connected;
	int done = 0;

	await_turn(batch);
	limit = call_limit(clock_now());
	is_connected = call_connect(kind, &db, &limit, &error);
	close_batch(batch);
	if (is_connected)
	{
		done = call_in_pieces(batch, &db, &limit, &error);
		pool_return(kind, &db);
	}
	while (done < batch->count)
		*batch->members[done++]->error = error;
	end_batch(batch);
}

PGresult *
gather_call(const Gathering *gathering, Part part, DbError *error)
{
	Member member = {.part = part, .error = error};
	Batch own = {.gathering = gathering,
				 .role = &part.request->role,
				 .argument = part.argument,
				 .is_open = true};

	sem_init(&member.answered, 0, 0);
	if (join_or_lead(&member, &own))
		lead(&own);
	else
	{
		/* A signal interrupts the wait. */
		while (sem_wait(&member.answered) != 0)
			continue;
	}
	sem_destroy(&member.answered);
	return member.row;
}
