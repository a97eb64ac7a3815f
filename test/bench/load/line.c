/* One connection, which carries the calls of one client or of several in each round trip. */
#include "line.h"

#include "protocol.h"

void
line_connect(Line *line, const Options *options)
{
	*line = (Line){.options = options, .callers = allocate(options->gather, sizeof(Client *))};
	options->protocol->connect(line);
}

void
line_send(Line *line, Call call, Client *clients, int count)
{
	if (line->count > 0)
		return;
	for (int i = 0; i < count && line->count < line->options->gather; i++)
	{
		Client *client = &clients[i];

		if (client->state != STATE_READY || client->call != call)
			continue;
		client->state = STATE_CALLING;
		client->line = line;
		client->reply = REPLY_INCOMPLETE;
		line->callers[line->count++] = client;
	}
	line->call = call;
	if (line->count > 0)
		line->options->protocol->send(line);
}

void
line_read(Line *line)
{
	if (!line->options->protocol->receive(line))
		return;
	for (int i = 0; i < line->count; i++)
		client_answer(line->callers[i]);
	line->count = 0;
}
