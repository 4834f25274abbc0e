"""NetCDF-3 and NetCDF-4. netCDF4 reads the header; values are fetched by byte range where they can be."""
