-- For psql: the role that `skillauditor node --api-only` needs.
\getenv password READER_PASSWORD
CREATE ROLE reader LOGIN PASSWORD :'password' IN ROLE pg_read_all_data;
