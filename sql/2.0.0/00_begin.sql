\echo Use "ALTER EXTENSION lockfence UPDATE" to load this file. \quit
