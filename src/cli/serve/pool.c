/*
 * pool.c
 *		The database connections, shared out so that holders always get one.
 *
 * At most "size" short calls run at once. A waiter takes a connection only
 * while that many others are open: if the server runs out of connections, it
 * is waiters who go without. waiters.c bounds the number of waiters.
 */
#include "cli/serve/pool.h"

#include <stdlib.h>
#include <string.h>

#include "cli/common/system.h"
#include "cli/serve/condition.h"

#define SURPLUS_IDLE_TIME 10000

typedef struct Idle
{
	Db db;
	Millis since;
} Idle;

static struct
{
	DbTarget *target;
	int size;
	int other_size;
	int capacity;

	pthread_mutex_t mutex; /* guards what follows */
	pthread_cond_t holder_turn;
	pthread_cond_t other_turn;
	int short_calls;
	int other_calls; /* those of short_calls that are not holders' */
	int idle_count;
	Idle *idle; /* oldest first */
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER};

void
pool_init(DbTarget *target, int size, int max_waiters)
{
	pool.target = target;
	pool.size = size;
	pool.other_size = size - (size + 3) / 4;
	pool.capacity = size + max_waiters;
	pool.idle = allocated(calloc((size_t) pool.capacity, sizeof(Idle)));
	condition_init(&pool.holder_turn);
	condition_init(&pool.other_turn);
}

static void
close_idle(int index)
{
	db_close(&pool.idle[index].db);
	pool.idle_count--;
	memmove(&pool.idle[index], &pool.idle[index + 1],
			(size_t) (pool.idle_count - index) * sizeof(Idle));
}

/* A server says nothing to an idle connection, except when it ends it. */
static bool
has_ended(const Db *db)
{
	struct pollfd event = {.fd = PQsocket(db->conn), .events = POLLIN};

	return poll(&event, 1, 0) != 0;
}

static void
close_ended(void)
{
	for (int i = pool.idle_count - 1; i >= 0; i--)
	{
		if (has_ended(&pool.idle[i].db))
			close_idle(i);
	}
}

static void
push_idle(Db *db)
{
	if (db->conn == NULL)
		return;
	if (pool.idle_count == pool.capacity)
		close_idle(0);
	pool.idle[pool.idle_count++] = (Idle){.db = *db, .since = clock_now()};
	db->conn = NULL;
}

static bool
has_surplus(void)
{
	return pool.idle_count > 0 && pool.idle_count + pool.short_calls > pool.size;
}

static bool
has_room(CallKind kind)
{
	return pool.short_calls < pool.size &&
		   (kind == CALL_BY_HOLDER || pool.other_calls < pool.other_size);
}

static bool
begin_short_call(CallKind kind, Db *db, Millis deadline)
{
	bool admitted;

	pthread_mutex_lock(&pool.mutex);
	while (!has_room(kind) && clock_now() < deadline)
		condition_wait(kind == CALL_BY_HOLDER ? &pool.holder_turn : &pool.other_turn, &pool.mutex,
					   deadline);
	admitted = has_room(kind);
	if (admitted)
	{
		pool.short_calls++;
		pool.other_calls += kind == CALL_SHORT;
		if (pool.idle_count > 0 && has_ended(&pool.idle[pool.idle_count - 1].db))
			close_ended();
		if (pool.idle_count > 0)
			*db = pool.idle[--pool.idle_count].db;
	}
	pthread_mutex_unlock(&pool.mutex);
	return admitted;
}

/* Opens connections for the pool until there is one over. */
static DbStatus
take_surplus(Db *db, const DbLimit *limit, DbError *error)
{
	DbStatus status = DB_OK;

	while (status == DB_OK)
	{
		pthread_mutex_lock(&pool.mutex);
		push_idle(db);
		close_ended();
		if (has_surplus())
			*db = pool.idle[--pool.idle_count].db;
		pthread_mutex_unlock(&pool.mutex);
		if (db->conn != NULL)
			break;
		status = db_connect(db, limit, error);
	}
	return status;
}

DbStatus
pool_take(CallKind kind, Db *db, const DbLimit *limit, DbError *error)
{
	DbStatus status;

	*db = (Db){.target = pool.target};
	if (kind == CALL_WAITING)
		return take_surplus(db, limit, error);
	if (!begin_short_call(kind, db, limit->deadline))
	{
		*error = (DbError){.status = DB_TIMED_OUT, .message = "every connection stayed busy"};
		return DB_TIMED_OUT;
	}
	status = db_connect(db, limit, error);
	if (status != DB_OK)
		pool_return(kind, db);
	return status;
}

void
pool_return(CallKind kind, Db *db)
{
	pthread_mutex_lock(&pool.mutex);
	push_idle(db);
	if (kind != CALL_WAITING)
	{
		pool.short_calls--;
		pool.other_calls -= kind == CALL_SHORT;
		pthread_cond_signal(&pool.holder_turn);
		pthread_cond_signal(&pool.other_turn);
	}
	pthread_mutex_unlock(&pool.mutex);
}

void
pool_forget_host(int host)
{
	pthread_mutex_lock(&pool.mutex);
	for (int i = pool.idle_count - 1; i >= 0; i--)
	{
		if (pool.idle[i].db.host == host)
			close_idle(i);
	}
	pthread_mutex_unlock(&pool.mutex);
}

void
pool_trim(void)
{
	pthread_mutex_lock(&pool.mutex);
	close_ended();
	while (has_surplus() && clock_now() - pool.idle[0].since > SURPLUS_IDLE_TIME)
		close_idle(0);
	pthread_mutex_unlock(&pool.mutex);
}

void
pool_close(void)
{
	while (pool.idle_count > 0)
		close_idle(pool.idle_count - 1);
	free(pool.idle);
}
