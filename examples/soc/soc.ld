/* The ROM starts at the boot address, and holds the code and the weights. The RAM follows it.
 * Nothing clears or fills the RAM, since neither main.c nor the exported object needs that. */
SECTIONS {
    . = boot_address;
    .rom : {
        KEEP(*(.start))
        *(.text .text.* .rodata .rodata.* .srodata .srodata.* .data.rel.ro .data.rel.ro.* .got)
        /* The core fetches past the last instruction. The last word tells run.py the size of the RAM. */
        . = ALIGN(64) + 60;
        LONG(stack_top - ADDR(.ram))
    }
    .ram (NOLOAD) : {
        KEEP(*(.mailbox))
        *(.bss .bss.* .sbss .sbss.*)
        . = ALIGN(64) + 16K;
        stack_top = .;
    }
    .data : { *(.data .data.* .sdata .sdata.*) }
    ASSERT(SIZEOF(.data) == 0, "start.S does not copy initialized data to the RAM")
    /DISCARD/ : { *(.eh_frame .comment .riscv.attributes) }
}
