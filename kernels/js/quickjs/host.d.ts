/** The functions of `src/lang/javascript/quickjs/natives.rs`. `boot.js` gives them to each module as `host`. */
interface Host {
  maxDisplayBytes: number;
  maxValueBytes: number;
  maxResultBytes: number;
  call(json: string): string | undefined;
  nextAnswer(): string | undefined;
  display(json: string): void;
  append(text: string): void;
  read(): string;
  resolve(path: string): string;
  load(name: string): any;
  evaluate(source: string, file: string): any;
  write(descriptor: number, text: string): void;
  reply(json: string): void;
  arm(timer: number, ms: number): void;
  disarm(timer: number): void;
  classOf(value: object): string;
  proxyTarget(value: object): object | undefined;
  promiseState(promise: object): [] | [boolean, unknown];
  encode(text: string): Uint8Array;
  decode(bytes: Uint8Array, fatal: boolean): string | undefined;
  random(count: number): Uint8Array;
  compare(left: string, right: string, how: string): number | undefined;
  formatNumber(digits: string, how: string): string | undefined;
  parseUrl(text: string, base: string | undefined): string[] | undefined;
  changeUrl(href: string, part: string, value: string): string[] | undefined;
}

declare const host: Host;
declare const DOMException: new (message: string, name: string) => Error;
