"""What every folder that gridtool writes shares: manifest, checksums, staging and publishing."""
