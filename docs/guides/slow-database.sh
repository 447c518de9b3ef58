#!/bin/bash
# Reproduces slow-database.md on a throwaway PostgreSQL. Run it as root, with ioprofile on the PATH.
# The captures are left in the current folder.
set -euo pipefail

PATH=$PATH:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
home=/var/tmp/shop
mkdir -m 700 "$home"
chown postgres "$home"
export PGHOST=$home PGUSER=postgres PGDATABASE=postgres PGPORT=5432

as_postgres() { (cd "$home" && runuser -u postgres -- env PATH="$PATH" "$@"); }
clean_up() {
    as_postgres pg_ctl -s -D "$home/data" -m immediate stop || true
    wait
    rm -rf "$home"
}
trap clean_up EXIT
show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

as_postgres initdb --no-sync --no-locale -A trust "$home/data" > /dev/null
as_postgres pg_ctl -s -D "$home/data" -l "$home/log" -o "-k $home --listen_addresses=" start
postmaster=$(head -1 "$home/data/postmaster.pid")
psql -Xq -c "create table orders (item int, placed timestamptz default now())" \
    -c "create table items as select n as id, md5(n::text) as name from generate_series(1, 300000) n" \
    -c "vacuum analyze" -c checkpoint
echo "insert into orders values (1)" > "$home/order.sql"
echo "select name from items order by name offset 300000" > "$home/report.sql"

# One client takes orders as fast as it can, and another runs a report about once a second.
capture() {
    ioprofile -p "$postmaster" -s 10 -k "$1" --force > /dev/null &
    pgbench -n -T 10 -R 1 --random-seed=1 -f "$home/report.sql" > /dev/null &
    pgbench -n -T 10 -f "$home/order.sql" | grep '^tps'
    wait
}

capture before.capture
show ioprofile explain before.capture
psql -Xq -c "alter system set synchronous_commit = off" -c "select pg_reload_conf()" > /dev/null
capture after.capture
show ioprofile diff before.capture after.capture -g role --top 5
show ioprofile explain after.capture
