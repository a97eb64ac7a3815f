-- The system under test.
CREATE EXTENSION lockfence;
ALTER DATABASE postgres SET lockfence.evict_after = '100ms';
