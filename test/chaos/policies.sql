-- What the traffic expects of the extension. The history is short, so that it is trimmed all the time.
ALTER DATABASE postgres SET lockfence.history_rows = 2000;
SELECT lockfence.set_policy('delayed-', delay => '300 ms'),
       lockfence.set_policy('audited-', full_history => true);
