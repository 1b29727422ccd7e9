"""The operators that programs can call, with their signatures, spellings and aliases."""
