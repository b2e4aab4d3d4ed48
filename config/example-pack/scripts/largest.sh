#!/bin/sh
# largest.sh FOLDER COUNT
find "$1" -xdev -type f -exec du -k -- {} + | sort -rn | head -n "$2"
