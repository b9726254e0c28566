/* The ROM starts at the reset address. The RAM follows it, and begins with the stack. */
SECTIONS {
    . = reset_address;
    .rom : {
        KEEP(*(.start))
        *(.text .text.* .rodata .rodata.* .srodata .srodata.* .data.rel.ro .data.rel.ro.* .got)
        /* A core reads whole cache lines, and fetches past the last instruction. */
        . = ALIGN(64) + 63;
        BYTE(0)
    }
    ram = .;
    mailbox = ram + stack_bytes;
    /DISCARD/ : { *(.eh_frame .comment .riscv.attributes) }
}
