/*
 * wait_events.h
 *		The names under which waits show in pg_stat_activity.
 */
#ifndef LOCKFENCE_WAIT_EVENTS_H
#define LOCKFENCE_WAIT_EVENTS_H

typedef enum LfWait
{
	LF_WAIT_REPLY,
	LF_WAIT_QUEUE,
	LF_WAIT_WATCH,
	LF_WAIT_KEEPER_MAIN,
	LF_WAIT_COUNT
} LfWait;

extern uint32 lf_wait_event(LfWait wait);

#endif
