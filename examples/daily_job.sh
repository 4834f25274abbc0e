#!/usr/bin/env bash
# Put a download into a store, and fail unless the store is fit to use.
#
#   daily_job.sh era5.zarr today.nc                  # a new day, or a late one
#   daily_job.sh era5.zarr 'final/2024-01-*.nc'      # final values in place of preliminary ones
#
# Exits 1 if a gate is missed, and 2 if one cannot be judged. It is safe to run again.
set -euo pipefail

store=${1:?usage: daily_job.sh STORE DOWNLOAD...}
: "${2:?usage: daily_job.sh STORE DOWNLOAD...}"
shift

# A bad download stops here, before it can replace good values.
gridtool verify "$@" --require "missing<=${MOST_MISSING:-1%}" --require "${RANGE:-t2m:range=180..340}"

gridtool convert "$@" "$store" --update

# A gap fails the job until the late day arrives. ERA5 is published about five days behind.
gridtool verify "$store" --changed "${@/#/--against=}" --require no-gaps --require "age<=${MOST_AGE:-7d}"
