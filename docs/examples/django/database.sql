-- Run this once in psql, as a superuser. Only a superuser can create the extension, and Django
-- makes a new database for each run of the tests, so the extension goes into a template.
-- The application connects as shop. Migrations and tests connect as shop_owner.
-- If the database shop exists already, run the CREATE EXTENSION and the first GRANT in it too.
CREATE ROLE shop LOGIN;
CREATE ROLE shop_owner LOGIN CREATEDB IN ROLE shop;

CREATE DATABASE shop_template IS_TEMPLATE true;
\connect shop_template
CREATE EXTENSION lockfence;
GRANT USAGE ON SCHEMA lockfence TO shop;
ALTER DEFAULT PRIVILEGES FOR ROLE shop_owner GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO shop;
ALTER DEFAULT PRIVILEGES FOR ROLE shop_owner GRANT USAGE ON SEQUENCES TO shop;

CREATE DATABASE shop OWNER shop_owner TEMPLATE shop_template;
