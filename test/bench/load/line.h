/* One connection, which carries the calls of one client or of several in each round trip. */
#ifndef LOAD_LINE_H
#define LOAD_LINE_H

#include "client.h"

typedef struct Line
{
	const Options *options;
	void *connection;
	int socket;

	/* The round trip under way. */
	Call call;
	Client **callers;
	int count; /* 0 if the line is idle */
} Line;

extern void line_connect(Line *line, const Options *options);

/* If the line is idle, sends these clients' calls of that kind, as many as may go together. */
extern void line_send(Line *line, Call call, Client *clients, int count);

/* Called when the socket is readable.  Answers the callers once all their replies are there. */
extern void line_read(Line *line);

#endif
