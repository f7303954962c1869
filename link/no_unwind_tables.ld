/* A panic aborts and the binary is stripped, so nothing can use these 300 kB. GNU ld refuses to
 * drop the entry that the C runtime refers to. */
SECTIONS {
  /DISCARD/ : { EXCLUDE_FILE(*crt*.o) *(.eh_frame .gcc_except_table*) }
} INSERT AFTER .text;
