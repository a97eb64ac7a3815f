/*
 * pool.c
 *		The database connections, shared out so that holders always get one.
 *
 * A quarter of the pool is for holders alone. Sleeping calls get half of the rest
 * at most, rounded down, so other calls never wait for a sleep to end. They also
 * take a connection only while those that they must leave are open: if the
 * database runs out of connections, it is they who go without.
 *
 * When lock calls hang, they fill the pool just as the metrics are needed. So
 * unless the pool is small, one connection of the rest is for scrapes alone.
 */
#include "cli/serve/pool.h"

#include <stdlib.h>
#include <string.h>

#include "cli/common/system.h"
#include "cli/serve/condition.h"

#define SMALLEST_POOL_WITH_SCRAPER 8

static struct
{
	DbTarget *target;
	int size;
	int other_size;
	int sleeping_size;
	int scrape_size;

	pthread_mutex_t mutex; /* guards what follows */
	pthread_cond_t holder_turn;
	pthread_cond_t other_turn;
	pthread_cond_t scrape_turn;
	pthread_cond_t came_back;
	int calls;
	int other_calls;	/* those of the calls that are neither holders' nor scrapes */
	int sleeping_calls; /* those of the other calls that may sleep */
	int scrape_calls;
	int refused_calls; /* those that could not connect, and wait for another's connection */
	Millis turned_at;  /* when a host last failed */
	int idle_count;
	Db *idle; /* oldest first */
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER};

void
pool_init(DbTarget *target, int size)
{
	pool.target = target;
	pool.size = size;
	pool.other_size = size - (size + 3) / 4;
	pool.sleeping_size = pool.other_size / 2;
	pool.scrape_size = size >= SMALLEST_POOL_WITH_SCRAPER ? 1 : 0;
	pool.other_size -= pool.scrape_size;
	pool.idle = allocated(calloc((size_t) size, sizeof(Db)));
	condition_init(&pool.holder_turn);
	condition_init(&pool.other_turn);
	condition_init(&pool.scrape_turn);
	condition_init(&pool.came_back);
}

static void
close_idle(int index)
{
	db_close(&pool.idle[index]);
	pool.idle_count--;
	memmove(&pool.idle[index], &pool.idle[index + 1],
			(size_t) (pool.idle_count - index) * sizeof(Db));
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
		if (has_ended(&pool.idle[i]))
			close_idle(i);
	}
}

static void
push_idle(Db *db)
{
	if (db->conn == NULL)
		return;
	if (pool.idle_count == pool.size)
		close_idle(0);
	pool.idle[pool.idle_count++] = *db;
	db->conn = NULL;
}

static void
pop_idle(Db *db)
{
	if (pool.idle_count > 0 && has_ended(&pool.idle[pool.idle_count - 1]))
		close_ended();
	if (pool.idle_count > 0)
		*db = pool.idle[--pool.idle_count];
}

static bool
has_own_connection(CallKind kind)
{
	return kind == CALL_SCRAPE && pool.scrape_size > 0;
}

static pthread_cond_t *
turn_of(CallKind kind)
{
	if (has_own_connection(kind))
		return &pool.scrape_turn;
	return kind == CALL_BY_HOLDER ? &pool.holder_turn : &pool.other_turn;
}

static bool
has_room(CallKind kind)
{
	if (has_own_connection(kind))
		return pool.scrape_calls < pool.scrape_size;
	return pool.calls - pool.scrape_calls < pool.size - pool.scrape_size &&
		   (kind == CALL_BY_HOLDER || pool.other_calls < pool.other_size) &&
		   (kind != CALL_SLEEPING || pool.sleeping_calls < pool.sleeping_size);
}

static void
count_call(CallKind kind, int change)
{
	pool.calls += change;
	if (has_own_connection(kind))
		pool.scrape_calls += change;
	else if (kind != CALL_BY_HOLDER)
		pool.other_calls += change;
	pool.sleeping_calls += kind == CALL_SLEEPING ? change : 0;
}

static bool
begin_call(CallKind kind, Db *db, Millis deadline)
{
	bool admitted;

	pthread_mutex_lock(&pool.mutex);
	while (!has_room(kind) && kind != CALL_SLEEPING && clock_now() < deadline)
		condition_wait(turn_of(kind), &pool.mutex, deadline);
	admitted = has_room(kind);
	if (admitted)
		count_call(kind, 1);
	if (admitted && kind != CALL_SLEEPING)
		pop_idle(db);
	pthread_mutex_unlock(&pool.mutex);
	return admitted;
}

/* Opens connections for the pool until there is one more than sleeping calls must leave. */
static DbStatus
take_surplus(Db *db, const DbLimit *limit, DbError *error)
{
	DbStatus status = DB_OK;

	while (status == DB_OK)
	{
		pthread_mutex_lock(&pool.mutex);
		push_idle(db);
		if (pool.idle_count + pool.calls - pool.sleeping_calls > pool.size - pool.sleeping_size)
			pop_idle(db);
		pthread_mutex_unlock(&pool.mutex);
		if (db->conn != NULL)
			break;
		status = db_connect(db, limit, error);
	}
	return status;
}

/*
 * A database that refuses one more connection may only be at its limit, and one that
 * another call has, or is opening, will do. The wait is short, because its host may have failed.
 */
static DbStatus
take_new(Db *db, const DbLimit *limit, DbError *error)
{
	DbStatus status = db_connect(db, limit, error);
	Millis deadline = clock_now() + (limit->deadline - clock_now()) / 10;

	if (status != DB_UNREACHABLE)
		return status;
	pthread_mutex_lock(&pool.mutex);
	pool.refused_calls++;
	while (pool.idle_count == 0 && pool.calls > pool.refused_calls && clock_now() < deadline)
		condition_wait(&pool.came_back, &pool.mutex, deadline);
	pool.refused_calls--;
	pop_idle(db);
	pthread_mutex_unlock(&pool.mutex);
	return db->conn != NULL ? DB_OK : status;
}

void
pool_return(CallKind kind, Db *db)
{
	pthread_mutex_lock(&pool.mutex);
	push_idle(db);
	count_call(kind, -1);
	pthread_cond_broadcast(&pool.came_back);
	pthread_cond_signal(&pool.holder_turn);
	pthread_cond_signal(&pool.other_turn);
	pthread_cond_signal(&pool.scrape_turn);
	pthread_mutex_unlock(&pool.mutex);
}

DbStatus
pool_take(CallKind kind, Db *db, const DbLimit *limit, DbError *error)
{
	DbStatus status;

	*db = (Db){.target = pool.target};
	if (!begin_call(kind, db, limit->deadline))
	{
		*error = (DbError){.status = kind == CALL_SLEEPING ? DB_INTERRUPTED : DB_TIMED_OUT,
						   .message = "every connection stayed busy"};
		return error->status;
	}
	if (db->conn != NULL)
		return DB_OK;
	status = kind == CALL_SLEEPING ? take_surplus(db, limit, error) : take_new(db, limit, error);
	if (status != DB_OK)
		pool_return(kind, db);
	return status;
}

void
pool_forget_host(int host)
{
	pthread_mutex_lock(&pool.mutex);
	pool.turned_at = clock_now();
	for (int i = pool.idle_count - 1; i >= 0; i--)
	{
		if (pool.idle[i].host == host)
			close_idle(i);
	}
	pthread_mutex_unlock(&pool.mutex);
}

bool
pool_has_turned_since(Millis time)
{
	bool has_turned;

	pthread_mutex_lock(&pool.mutex);
	has_turned = pool.turned_at >= time;
	pthread_mutex_unlock(&pool.mutex);
	return has_turned;
}

void
pool_close_ended(void)
{
	pthread_mutex_lock(&pool.mutex);
	close_ended();
	pthread_mutex_unlock(&pool.mutex);
}

void
pool_close(void)
{
	while (pool.idle_count > 0)
		close_idle(pool.idle_count - 1);
	free(pool.idle);
}
